#!/bin/sh
# Measures everything in this report again, and writes it over the files here.
set -e
cd "$(dirname "$0")"
byzgame run black-box/study.toml --out black-box --device cpu
byzgame run inclusion/study.toml --out inclusion --device cpu
