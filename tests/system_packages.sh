#!/bin/sh
# Installs the Debian packages that the tests need, unless they are there. Uses sudo if it is not run as root.
# Usage: tests/system_packages.sh test|opencv|node...
set -eu

fail() { echo "Error: $1" >&2; exit 1; }
usage() { echo "Usage: $0 test|opencv|node..." >&2; exit 2; }

opencv="libgl1 libglib2.0-0"
rtsp_server="python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-base gstreamer1.0-plugins-good"
rtsp_server="$rtsp_server gstreamer1.0-plugins-ugly"
[ $# -gt 0 ] || usage
packages=$opencv
for group in "$@"; do
    case $group in
        test)
            # Chromium opens the reports, strace watches for connections, systemd checks the unit, and Ray needs `ip`.
            packages="$packages $rtsp_server chromium g++ git iproute2 make rsync strace systemd"
            ;;
        opencv)
            # Debian's own OpenCV has GStreamer, as JetPack's has.
            packages="$packages python3-opencv python3-venv gstreamer1.0-plugins-base gstreamer1.0-plugins-good"
            ;;
        node)
            command -v micromamba >/dev/null ||
                fail "the arm64 tests need micromamba on PATH, to fetch conda-forge's Python and CUDA headers."
            virtual_machine="qemu-system-x86 busybox-static cpio kmod gcc libelf1 make"
            arm64="qemu-user-static g++-aarch64-linux-gnu binutils git"
            packages="$packages $rtsp_server gstreamer1.0-plugins-bad $virtual_machine $arm64"
            ;;
        *) usage ;;
    esac
done

command -v apt-get >/dev/null || fail "these tests need Debian 12, with the packages $packages"
missing=
for package in $packages; do
    dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
        missing="$missing $package"
done
if [ -n "$missing" ]; then
    echo "Installing$missing"
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
fi
