#!/bin/sh
# Unpacks Debian's kernel into FOLDER, builds v4l2loopback for it, and makes an initrd that starts the guest.
# Nothing is installed on this machine. It needs Debian 12, and `tests/system_packages.sh node`.
# Usage: tests/node/guest_kernel.sh FOLDER
set -eu
here=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/sbin
rm -rf "$1" && mkdir -p "$1/root" "$1/initrd" && cd "$1"
root=$PWD/root

needed_by() { apt-cache depends "$1" | sed -n "s/^ *Depends: \($2.*\)/\1/p"; }
version=$(needed_by linux-image-amd64 linux-image- | sed 's/linux-image-//')
apt-get download -qq "linux-image-$version" "linux-headers-$version" v4l2loopback-dkms \
    $(needed_by "linux-headers-$version" 'linux-\(headers\|kbuild\)') ||
    { echo "Error: Debian's kernel did not download. Run: sudo apt-get update" >&2; exit 1; }
for package in *.deb; do dpkg-deb --extract "$package" root && rm "$package"; done
cp "root/boot/vmlinuz-$version" vmlinuz

headers=$root/usr/src/linux-headers-$version
sed -i "s| /usr/src/| $root/usr/src/|" "$headers/Makefile"
source=$(echo "$root"/usr/src/v4l2loopback-*)
MAKEFLAGS='' make --silent -C "$headers" M="$source" modules
cp "$source/v4l2loopback.ko" "root/lib/modules/$version/"
depmod --basedir root "$version"

# The initrd has only what it takes to mount the host's files.
modprobe --dirname "$root" --set-version "$version" --show-depends --all virtio_pci 9pnet_virtio 9p |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do cp "$module" initrd && basename "$module"; done >modules
mv modules initrd
cp "$(command -v busybox)" initrd
cp "$here/guest_init.sh" initrd/init
(cd initrd && find . | cpio --quiet --create --format newc) >initrd.part
mv initrd.part initrd.cpio
