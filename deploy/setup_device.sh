#!/bin/sh
# Installs litedet's runtime from this clone into a new virtual environment. It brings no torch.
#
#   deploy/setup_device.sh FOLDER        an x86 or Arm CPU
#   deploy/setup_device.sh FOLDER --ti   a TI board: keeps the SDK's onnxruntime, OpenCV and NumPy
#
# PYTHON names the interpreter, which must be 3.11 or later.
set -eu

case "$#:${2:-}" in
    1: | 2:--ti) ;;
    *) echo "usage: $0 FOLDER [--ti]" >&2; exit 2 ;;
esac
folder=$1
python=${PYTHON:-python3}
clone=$(cd "$(dirname "$0")/.." && pwd)

if [ $# -eq 1 ]; then
    "$python" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet "$clone"
else
    # PyPI's onnxruntime has no TIDL provider, and would hide the one that has.
    "$python" -c "import onnxruntime as o; assert 'TIDLExecutionProvider' in o.get_available_providers()" 2>/dev/null || {
        echo "error: $python has no onnxruntime with TIDLExecutionProvider; run this on the board, in TI's SDK" >&2
        exit 1
    }
    "$python" -m venv --system-site-packages "$folder"
    "$folder/bin/python" -m pip install --quiet --no-deps "$clone"
    "$folder/bin/python" -m pip install --quiet --no-warn-conflicts 'cyclopts>=5,<6' msgspec pillow rich
fi
"$folder/bin/litedet" --version >/dev/null
echo "Ready: $folder/bin/litedet predict -m MODEL -i IMAGE"
