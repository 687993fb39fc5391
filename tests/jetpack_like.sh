#!/bin/sh
# A stand-in for a JetPack install: Debian's Python, numpy 1.x and OpenCV with GStreamer, under our base package.
# Needs: apt install python3-opencv python3-venv gstreamer1.0-plugins-good
# Usage: tests/jetpack_like.sh BUNDLE FRAME.jpg, where the frame has a moth in it.
set -eu
bundle=$1 frame=$2 scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bin=$scratch/venv/bin
libraries() { "$bin/python" -c 'import cv2, numpy; print(cv2.__version__, cv2.__file__, numpy.__version__, numpy.__file__)'; }

git clone --quiet "$(dirname "$0")/.." "$scratch/source"
/usr/bin/python3 -m venv --system-site-packages "$scratch/venv"
before=$(libraries)
"$bin/pip" wheel --quiet --no-deps --wheel-dir "$scratch" "$scratch/source"
"$bin/pip" install --quiet "$scratch"/pstn-*.whl 'onnxruntime==1.20.*'
[ "$(libraries)" = "$before" ]
echo "Unchanged: $before"
if "$bin/python" -c 'import torch' 2>/dev/null; then exit 1; fi

"$bin/pstn-doctor" --model "$bundle"
pipeline="filesrc location=$frame ! jpegdec ! imagefreeze ! videoconvert ! video/x-raw,format=BGR ! appsink"
"$bin/pstn-infer" --model "$bundle" --camera "$pipeline" --max-frames 3 --db "$scratch/night.sqlite" | grep 'visit 1$'
"$bin/pstn-report" "$scratch/night.sqlite" --format html --out "$scratch/night.html"
