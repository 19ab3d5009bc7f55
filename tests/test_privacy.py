"""Whole processes, in a new home folder, with every use of the network noted and stopped."""

import http.server
import json
import os
import subprocess
import sys
import threading

import pytest
from small import settings

# As `sitecustomize` it also guards child processes, from which OpenVINO sends its events.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        if "127.0.0.1" not in repr(arguments):
            with open(os.environ["ATTEMPTS"], "a") as file:
                print(event, arguments, file=file)
            raise OSError("stopped by the test")

sys.addaudithook(guard)
"""

# ONNX Runtime reports from native code, which the guard cannot see, unless this is set as it loads.
WATCH_ONNX_RUNTIME = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime.capi.onnxruntime_pybind"):
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
        print("ONNX Runtime is silenced", file=sys.stderr)

sys.addaudithook(watch)
"""


@pytest.fixture
def guarded(tmp_path):
    """Runs Python code; returns the process, and what it tried on the network."""
    home, attempts = tmp_path / "home", tmp_path / "attempts"
    home.mkdir()
    attempts.touch()
    (tmp_path / "sitecustomize.py").write_text(GUARD)

    def run(code, **variables):
        # Nothing is inherited: CI=true, for one, would make OpenVINO keep quiet.
        variables |= {"HOME": home, "PYTHONPATH": tmp_path, "ATTEMPTS": attempts}
        variables |= {"PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1"}
        line = [sys.executable, "-c", code]
        process = subprocess.run(line, env=variables, cwd=tmp_path, capture_output=True, text=True)
        return process, attempts.read_text()

    return run


def script(*lines):
    calls = "".join(f"assert run({list(map(str, line))}) == 0\n" for line in lines)
    return f"import sys\nfrom aslant.cli.app import run\n{calls}"


def test_the_guard_catches_what_openvino_sends_when_left_alone(guarded):
    assert "socket" in guarded("import openvino, time; time.sleep(1)")[1]


def test_prediction_needs_no_torch_no_network_and_no_settings(guarded, trained, scenes, tmp_path):
    code = script(
        ["predict", scenes / "val" / "images", "--model", trained, "-o", "x.csv", "--preview=p"],
        ["evaluate", scenes, "--model", trained],
        ["info", trained],
    )
    process, attempts = guarded(code + "assert not {'torch', 'onnxruntime'} & set(sys.modules)")
    assert (process.returncode, attempts) == (0, ""), process.stderr
    assert [path.name for path in (tmp_path / "home").glob("*/*")] == ["aslant"]  # its cache


def test_training_export_and_quantisation_use_no_network(guarded, scenes):
    options = settings("swift-n", steps=2, validations=1)
    flags = [f"--set={key}={json.dumps(value)}" for key, value in options.items()]
    code = script(["train", scenes, "--model=swift-n", "-o", "run", *flags], ["info", "run"])
    process, attempts = guarded(WATCH_ONNX_RUNTIME + code)
    assert (process.returncode, attempts) == (0, ""), process.stderr
    assert "ONNX Runtime is silenced" in process.stderr


def test_the_hub_is_asked_for_weights_alone_and_a_refusal_stops_training(guarded, scenes):
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

        do_HEAD = do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        process, attempts = guarded(
            script(["train", scenes, "--model=skynet-r18", "-o", "run"]),
            HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}",
        )
        hub.shutdown()
    assert "Error: Cannot get pretrained weights for resnet18" in process.stderr
    assert not attempts
    assert requests
    for path, agent in requests:
        assert path.startswith("/timm/resnet18.a1_in1k/")
        assert "torch" not in agent
