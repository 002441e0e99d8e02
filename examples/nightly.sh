#!/bin/sh
# Usage: nightly.sh FOLDER. Gives each ticket in FOLDER/inbox.csv a subject line.
set -e
cd "$1"
export PROMPTMILL_DATA_DIR="$PWD/data"
promptmill run inbox.csv -o subjects.csv --skip-invalid --temperature 0 --max-tokens 24 \
  --template 'Write a subject line of three words for this message: {{ text }}'
promptmill clean runs --yes
