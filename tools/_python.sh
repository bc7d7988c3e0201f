# Sets PYTHON: yours if set, else an activated venv's, else this checkout's .venv, else python3.
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=$TOOLS/../.venv/bin/python
    if [[ -n ${VIRTUAL_ENV:-} || ! -x $PYTHON ]]; then PYTHON=python3; fi
fi
