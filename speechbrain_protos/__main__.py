"""`python -m speechbrain_protos` is the `speechbrain-protos` command."""

from speechbrain_protos.cli import main

if __name__ == "__main__":
    main()
