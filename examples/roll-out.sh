#!/bin/sh
# Sends a bundle to nodes that run pstn.service with `--model current.pstn`, and switches each to it.
# Only what differs from a node's present model is sent. Run it again for a node whose link broke.
set -eu

if [ $# -lt 2 ] || [ ! -f "$1/manifest.json" ]; then
    echo "Usage: $0 BUNDLE [USER@]NODE...   BUNDLE is a folder that pstn-export wrote." >&2
    exit 2
fi
bundle=$(cd "$1" && pwd)
shift

# A folder of its own for each export, so that a transfer never writes into the model that is running.
stem=$(basename "$bundle" .pstn | tr -cd 'A-Za-z0-9._')
name=${stem:-model}-$(cksum <"$bundle/manifest.json" | cut -d ' ' -f 1).pstn

on_node() { ssh -n -o ServerAliveInterval=60 "$node" "$1"; }

check_unit() {
    on_node "systemctl cat pstn | grep -q '^[^#]*current\.pstn' ||
        { echo 'The unit pstn does not have --model current.pstn. See docs/teaching.md.' >&2; exit 1; }"
}

# No --partial: rsync would then compare with the stump of a graph, not with the old one, and send all the rest.
send() {
    rsync --recursive --checksum --compress --compress-level=9 --timeout=600 --stats --exclude=/engines --delete \
        --copy-dest=../current.pstn "$bundle/" "$node:$name/"
}

switch() {
    on_node "backend=cpu
        if pstn/bin/python -c 'import tensorrt' 2>/dev/null; then backend=tensorrt; fi
        pstn/bin/pstn-infer --model $name --build-engine --backend \$backend && sync &&
        ln -sfn $name current.pstn && sync && sudo systemctl restart pstn"
}

failed=
for node; do
    if check_unit && send && switch; then
        echo "$node runs $name"
    else
        failed="$failed $node"
    fi
done
if [ -n "$failed" ]; then
    echo "Error: these did not start the new model:$failed. Put right what is said above, and run this again." >&2
    exit 1
fi
