#!/bin/sh
# Installs pstn into a virtual environment, from this clone or from the kit that this script lies in.
# docs/deployment.md says what each kind of node needs first.
set -eu

usage="Usage: ./install.sh KIND [FOLDER]
  jetson    a Jetson with JetPack 6.1 or later
  server    runs bundles on an NVIDIA GPU
  trainer   a server that also trains and exports
  cpu       runs bundles without a GPU, on ONNX Runtime and OpenVINO
  pi        a Raspberry Pi with 64-bit Raspberry Pi OS, Bookworm or later
FOLDER defaults to ~/pstn. Set PYTHON to use another Python than python3.

For a node without a network: ./install.sh gather pi|cpu KIT [--python 3.X] [--machine x86_64|aarch64]
Then copy the folder KIT to the node, and run there: sh KIT/install.sh pi|cpu [FOLDER]"

fail() { echo "Error: $1" >&2; exit 1; }

case $#:${1-} in
    [12]:jetson | [12]:server | [12]:trainer | [12]:cpu | [12]:pi) ;;
    1:-h | 1:--help) echo "$usage"; exit 0 ;;
    *:gather) ;;
    *) echo "$usage" >&2; exit 2 ;;
esac
kind=$1 python=${PYTHON-python3} source=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/usr/local/cuda/bin  # pycuda's build finds the CUDA toolkit by its nvcc.

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "$python is not Python 3.10 or later. Set PYTHON to one that is. A Jetson needs JetPack 6.1 or later."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
limits=$scratch/limits
: >"$limits"
pip_install() { "$folder/bin/python" -m pip install --constraint "$limits" "$@"; }

make_environment() {
    "$python" -m venv "$@" "$folder" || fail "No virtual environment was made. Run: sudo apt install python3-venv"
    pip_install --upgrade pip  # JetPack's own lets the system's old setuptools into pycuda's build.
}

check_folder() {
    if [ -e "$folder" ] && [ ! -e "$folder/pyvenv.cfg" ] && [ -n "$(ls -A "$folder")" ]; then
        fail "$folder holds other files than a virtual environment. Name another: ./install.sh $kind ~/pstn-env"
    fi
}

# Asks Python and not uname, since the 32-bit Raspberry Pi OS runs on a 64-bit kernel.
check_64_bits() {
    "$python" -c 'import sys; sys.exit(sys.maxsize < 2**32)' ||
        fail "This is a 32-bit system, for which there is no ONNX Runtime. On a Pi, install the 64-bit Raspberry Pi OS."
}

check_pycuda_can_build() {
    "$folder/bin/python" -m pstn.runtime.doctor.pycuda_build || fail "pstn is installed, but cannot use the GPU yet."
}

check_tensorrt_loads() {
    "$folder/bin/python" -m pstn.runtime.doctor.tensorrt_import ||
        fail "pstn cannot use the GPU yet. Put that right, and run ./install.sh $kind again."
}

install_on_jetson() {
    numpy=$("$python" -c 'import cv2, numpy; print(numpy.__version__)') ||
        fail "JetPack's OpenCV does not load in $python. Run \`sudo apt install nvidia-jetpack\`, and remove any numpy that pip installed."
    echo "numpy==$numpy" >"$limits"  # JetPack's OpenCV is built against it.
    make_environment --system-site-packages
    pip_install "$source"
    # The backend that is left if TensorRT fails. 1.18.1 asks for numpy 1.21.6, and runs on JetPack's 1.21.5.
    case $numpy in
        1.*) pip_install --no-deps onnxruntime==1.18.1 ;;
        *) pip_install onnxruntime ;;
    esac
    check_tensorrt_loads
    check_pycuda_can_build
    pip_install "${source}[jetson]"
}

# torch and ONNX Runtime each bring a cuDNN, into the same folder. So both must be built for the same CUDA.
install_on_server() {
    driver=$(nvidia-smi --id=0 --query-gpu=driver_version --format=csv,noheader) ||
        fail "nvidia-smi finds no GPU. Install NVIDIA's driver, or run: ./install.sh cpu"
    [ "${driver%%.*}" -ge 535 ] || fail "NVIDIA's driver $driver is too old for TensorRT. Install 535 or later."
    # ONNX Runtime for CUDA 13 needs Python 3.11. A newer driver runs CUDA 12 too.
    if [ "${driver%%.*}" -ge 580 ] && "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        cuda=
        cp "$source/constraints.txt" "$limits"
    else
        cuda=-cu12
    fi
    extras=gpu$cuda,trt$cuda
    [ "$kind" = server ] || extras=train$cuda,export,$extras
    make_environment
    pip_install "$source"
    check_pycuda_can_build
    pip_install "${source}[$extras]"
    check_tensorrt_loads
}

# It uses the kit's own pip, since Debian's Python has none until python3-venv is fetched.
install_from_kit() {
    case $kind in
        pi | cpu) ;;
        *) fail "A kit sets up a pi or a cpu node. For $kind, run ./install.sh in a clone, with a network." ;;
    esac
    node=$("$python" -c 'import platform, sys; print("%s Python %d.%d" % (platform.machine(), *sys.version_info[:2]))')
    grep -qxF "$node" "$source/kit.txt" ||
        fail "This node has $node, and the kit is for $(paste -s -d , "$source/kit.txt"). Gather another: ./install.sh gather $kind KIT --machine ${node%% *} --python ${node##* }"
    (cd "$source" && sha256sum --check --quiet SHA256SUMS) >&2 || fail "The kit is damaged or incomplete. Copy it again."
    "$python" -m venv --without-pip "$folder"
    set -- "$source"/wheels/pip-*.whl
    pip=$1/pip
    kit_install() { "$folder/bin/python" "$pip" install --no-index --find-links "$source/wheels" "$@"; }
    kit_install --no-deps --force-reinstall pstn  # A newer kit's may have the same version number.
    kit_install pip "pstn[cpu-headless,review]"
}

if [ "$kind" = gather ]; then
    [ -f "$source/gather_kit.py" ] || fail "This is a kit already. Gather in a clone of pstn."
    shift
    folder=$scratch/environment
    make_environment >/dev/null
    pip_install --quiet packaging
    "$folder/bin/python" "$source/gather_kit.py" "$@"
    exit
fi

folder=${2-$HOME/pstn}
check_64_bits
check_folder
if [ -f "$source/kit.txt" ]; then
    install_from_kit
else
    case $kind in
        jetson) install_on_jetson ;;
        server | trainer) install_on_server ;;
        cpu) make_environment; pip_install "${source}[cpu]" ;;
        pi) make_environment; pip_install "${source}[cpu-headless]" ;;  # Raspberry Pi OS Lite needs no libGL then.
    esac
fi

"$folder/bin/pstn-infer" --version
if [ "$kind" = pi ] && ! command -v rpicam-vid >/dev/null; then
    echo "A camera module needs rpicam-vid, which is not here. Run: sudo apt install rpicam-apps-lite" >&2
fi
echo "Installed. Next, run: . $folder/bin/activate && pstn-doctor"
