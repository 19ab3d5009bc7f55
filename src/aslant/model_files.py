"""Finding a model's file, and reading its description without torch."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from aslant.errors import AslantError
from aslant.files import PathLike
from aslant.presets import BUNDLED, DEFAULT_MODEL, PRESETS
from aslant.spec import METADATA_KEY, ModelSpec, parse_versioned

# In a run folder
BEST, LAST, EXPORTED = "best.safetensors", "last.safetensors", "model.onnx"

_BUNDLED = Path(__file__).with_name("bundled")


def locate(model: PathLike | None, *, exported: bool) -> Path:
    """The file that `model` names, or the default's. `exported` prefers the ONNX one."""
    suffix = ".onnx" if exported else ".safetensors"
    if model is None:
        return _BUNDLED / (DEFAULT_MODEL + suffix)
    path = Path(model)
    # A folder of that name, which may well hold images, counts only if it holds a run.
    if str(model) in BUNDLED and not any((path / name).is_file() for name in (EXPORTED, BEST)):
        return _BUNDLED / f"{model}{suffix}"
    if path.is_dir():
        for name in (EXPORTED, BEST) if exported else (BEST, EXPORTED):
            if (path / name).is_file():
                return path / name
        raise AslantError(
            f"{path} holds neither {EXPORTED} nor {BEST}. If its training stopped, --resume it."
        )
    if not path.exists() and str(model) in PRESETS:
        raise AslantError(
            f"{model} is a design with no trained weights. Run 'aslant train DATA --model {model} "
            "-o DIR', and give DIR as the model."
        )
    if not path.exists() or path.suffix not in (".onnx", ".safetensors"):
        raise AslantError(
            f"{path} is not a run folder, a .safetensors file, an .onnx file or a bundled model "
            f"({', '.join(BUNDLED)})."
        )
    return path


def misfit(path: Path) -> AslantError:
    return AslantError(f"{path} is damaged: its weights do not fit its description.")


def read_description(path: Path) -> str | None:
    """Aslant's entry in a safetensors file's metadata."""
    try:
        with safe_open(path, "numpy") as file:
            text: str | None = (file.metadata() or {}).get(METADATA_KEY)
    except SafetensorError as error:
        raise AslantError(f"{path} is damaged or is not a safetensors file: {error}") from None
    return text


def read_spec(path: Path) -> ModelSpec:
    """The spec of a safetensors model."""
    return parse_versioned(read_description(path), ModelSpec, path)
