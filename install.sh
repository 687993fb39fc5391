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

For a node without a network, of any kind but trainer:
  ./install.sh gather KIND KIT [--python 3.X] [--machine x86_64|aarch64] [--cuda 12|13]
Then copy the folder KIT to the node, and run there: sh KIT/install.sh KIND [FOLDER]"

fail() { echo "Error: $1" >&2; exit 1; }

case $#:${1-} in
    [12]:jetson | [12]:server | [12]:trainer | [12]:cpu | [12]:pi) ;;
    1:-h | 1:--help) echo "$usage"; exit 0 ;;
    *:gather) ;;
    *) echo "$usage" >&2; exit 2 ;;
esac
kind=$1
python=${PYTHON-python3}
source=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/usr/local/cuda/bin  # pycuda's build finds the CUDA toolkit by its nvcc.

python_is_at_least() { "$python" -c "import sys; sys.exit(sys.version_info < (3, $1))"; }
python_is_at_least 10 ||
    fail "$python is not Python 3.10 or later. Set PYTHON to one that is. A Jetson needs JetPack 6.1 or later."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
constraints=$scratch/constraints
: >"$constraints"

is_kit() { [ -f "$source/kit.txt" ]; }
kit_field() { sed -n "s/^$1=//p" "$source/kit.txt"; }

pip_install() {
    if is_kit; then
        set -- "$@" --no-index --find-links "$source/wheels"
    fi
    "$folder/bin/python" -m pip install --constraint "$constraints" "$@"
}

# The environment gets a new pip, since JetPack's own lets the system's old setuptools into pycuda's build.
make_environment() {
    if is_kit; then
        # The kit's pip installs itself, since Debian's Python has none until python3-venv is fetched.
        "$python" -m venv --without-pip "$@" "$folder"
        set -- "$source"/wheels/pip-*.whl
        "$folder/bin/python" "$1/pip" install --no-index --find-links "$source/wheels" --upgrade pip
        pip_install --no-deps --force-reinstall pstn  # A newer kit's may have the same version number.
    else
        "$python" -m venv "$@" "$folder" || fail "No virtual environment was made. Run: sudo apt install python3-venv"
        pip_install --upgrade pip
    fi
}

install_without_extras() {
    if is_kit; then
        pip_install pstn
    else
        pip_install "$source"
    fi
}

# A kit adds `review`, which the node could not fetch later.
install_with_extras() {
    if is_kit; then
        pip_install "pstn[$1,review]"
    else
        pip_install "${source}[$1]"
    fi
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

check_kit() {
    kit_kind=$(kit_field kind)
    case $kind:$kit_kind in
        "$kind:$kind" | pi:cpu | cpu:pi) ;;
        trainer:*) fail "No kit sets up a trainer. Run ./install.sh in a clone, with a network." ;;
        *) fail "This kit is for a $kit_kind node. Gather another: ./install.sh gather $kind KIT" ;;
    esac
    machine=$("$python" -c 'import platform; print(platform.machine())')
    version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    kit_field node | grep -qxF "$machine Python $version" ||
        fail "This node has $machine Python $version, and the kit is for $(kit_field node | paste -s -d , -). Gather another: ./install.sh gather $kind KIT --machine $machine --python $version"
    (cd "$source" && sha256sum --check --quiet SHA256SUMS) >&2 || fail "The kit is damaged or incomplete. Copy it again."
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
    if is_kit && [ "${numpy%%.*}" != 1 ]; then
        fail "A kit is for JetPack's own numpy 1, and $python has $numpy. Remove the numpy that pip installed."
    fi
    echo "numpy==$numpy" >"$constraints"  # JetPack's OpenCV is built against it.
    make_environment --system-site-packages
    install_without_extras
    # The backend that is left if TensorRT fails. 1.18.1 asks for numpy 1.21.6, and runs on JetPack's 1.21.5.
    case $numpy in
        1.*) pip_install --no-deps onnxruntime==1.18.1 ;;
        *) pip_install onnxruntime ;;
    esac
    check_tensorrt_loads
    check_pycuda_can_build
    install_with_extras jetson
}

# Sets `cuda` to 12 or 13. torch and ONNX Runtime each bring a cuDNN into the same folder, so all must be for one CUDA.
choose_cuda() {
    driver=$(nvidia-smi --id=0 --query-gpu=driver_version --format=csv,noheader) ||
        fail "nvidia-smi finds no GPU. Install NVIDIA's driver, or run: ./install.sh cpu"
    driver_major=${driver%%.*}
    [ "$driver_major" -ge 535 ] || fail "NVIDIA's driver $driver is too old for TensorRT. Install 535 or later."
    if is_kit; then
        cuda=$(kit_field cuda)
        [ "$cuda" = 12 ] || [ "$driver_major" -ge 580 ] ||
            fail "This kit is for CUDA 13, which needs driver 580, and the node has $driver. Gather another with --cuda 12."
    elif [ "$driver_major" -ge 580 ] && python_is_at_least 11; then  # ONNX Runtime for CUDA 13 needs Python 3.11.
        cuda=13
        cp "$source/constraints.txt" "$constraints"
    else
        cuda=12  # A newer driver runs it too.
    fi
}

install_on_server() {
    choose_cuda
    case $kind:$cuda in
        server:12) extras=gpu-cu12,trt-cu12 ;;
        server:13) extras=gpu,trt ;;
        trainer:12) extras=train-cu12,export,gpu-cu12,trt-cu12 ;;
        trainer:13) extras=train,export,gpu,trt ;;
    esac
    make_environment
    install_without_extras
    check_pycuda_can_build
    install_with_extras "$extras"
    check_tensorrt_loads
}

install_without_gpu() {
    make_environment
    # The headless OpenCV needs no libGL, which Raspberry Pi OS Lite lacks, and a node without a network cannot fetch.
    if [ "$kind" = pi ] || is_kit; then
        install_with_extras cpu-headless
    else
        install_with_extras cpu
    fi
}

if [ "$kind" = gather ]; then
    [ -f "$source/gather_kit.py" ] || fail "This is a kit already. Gather in a clone of pstn."
    shift
    folder=$scratch/environment
    make_environment >/dev/null
    pip_install --quiet packaging tomli
    "$folder/bin/python" "$source/gather_kit.py" "$@"
    exit
fi

folder=${2-$HOME/pstn}
check_64_bits
check_folder
if is_kit; then
    check_kit
fi
case $kind in
    jetson) install_on_jetson ;;
    server | trainer) install_on_server ;;
    cpu | pi) install_without_gpu ;;
esac

"$folder/bin/pstn-infer" --version
if [ "$kind" = pi ] && ! command -v rpicam-vid >/dev/null; then
    echo "A camera module needs rpicam-vid, which is not here. Run: sudo apt install rpicam-apps-lite" >&2
fi
echo "Installed. Next, run: . $folder/bin/activate && pstn-doctor"
