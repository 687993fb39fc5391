#!/bin/sh
# Installs the committed code outside its checkout, from a wheel, an sdist and a git URL, and gives each its job.
# Usage: tests/installs.sh PYTHON
set -eu
python=$1 checkout=$(cd "$(dirname "$0")/.." && pwd) scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$checkout" source
cp -r source/tests/format_1/* .
install() { "$python" -m venv "$1" && "$1/bin/pip" install --quiet --no-compile "$2"; }
names_a_moth() { "$1/bin/pstn-infer" --model equivariant.pstn --timezone UTC --db "$1.sqlite" frames | grep --count narrow_red; }

install builder build
builder/bin/python -m build --outdir dist source >/dev/null

install node "$(echo dist/*.whl)[cpu]"
names_a_moth node
node/bin/pstn report node.sqlite --format html --out night.html
node/bin/pstn-bench equivariant.pstn --repeats 2 | grep latency
node/bin/pstn-export --checkpoint equivariant.pt 2>&1 | grep --fixed-strings "pip install 'pstn[train,export]'"
node/bin/pstn-train --data frames --out new.pt 2>&1 | grep --fixed-strings "pip install 'pstn[train]'"
if node/bin/python -c 'import torch' 2>/dev/null; then exit 1; fi

install vino "$(echo dist/*.tar.gz)[openvino]"
names_a_moth vino

install workstation "pstn[train,export,cpu] @ git+file://localhost$scratch/source"
PYTHONPATH=source workstation/bin/python -c \
    'from pathlib import Path; from examples.drawn_moths import draw_folder; draw_folder(Path("photos"), 10, 0)'
workstation/bin/pstn-train --data photos --out new.pt --recipe source/examples/demo.toml --method augmented --epochs 1
workstation/bin/pstn-export --checkpoint equivariant.pt
names_a_moth workstation
echo "All installs work on $("$python" --version)."
