#!/busybox sh
# The guest's first process. It mounts the host's files read-only and one folder to write in.
# Then each line on the second serial port runs that folder's `command` file, and is answered with the exit status.
# The kernel passes $shared, the folder's path, from its command line.
set -e
/busybox mkdir -p /bin /host
/busybox --install -s /bin
for module in $(cat /modules); do insmod "/$module"; done
mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose host /host
mount -t 9p -o trans=virtio,msize=512000 shared "/host$shared"
mount -t devtmpfs devtmpfs /host/dev
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t tmpfs tmpfs /host/run
exec </host/dev/ttyS1 >/host/dev/ttyS1
stty -echo
echo 0
while read -r _; do
    status=0
    PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run TMPDIR=/run LANG=C.UTF-8 \
        /busybox chroot /host /bin/sh -ec "cd /run; exec </dev/null >$shared/output 2>&1; . $shared/command" || status=$?
    echo "$status"
done
