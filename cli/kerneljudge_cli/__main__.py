"""The entry point of `python -m kerneljudge_cli`, which is how `serve` starts its workers."""

from kerneljudge_cli.app import main

if __name__ == "__main__":
    main()
