from aslant.cli.app import main

main()
