# shellcheck shell=bash
# Functions shared by the scripts in this directory, which source it from the repository root.

# install_tool NAME: if NAME is not on PATH, installs it from conda-forge into target/tools/NAME.
install_tool() {
    local prefix=$PWD/target/tools/$1
    command -v "$1" >/dev/null && return
    [ -x "$prefix/bin/$1" ] || MAMBA_ROOT_PREFIX=$PWD/target/mamba CONDA_PKGS_DIRS=$PWD/target/mamba/pkgs \
        timeout 300 micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$1"
    PATH=$PATH:$prefix/bin
}

# wait_until COMMAND...: retries COMMAND for at least 60 s, then runs it once more with its output.
wait_until() {
    for _ in {1..300}; do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
    "$@" || { echo "timed out after 60 s waiting for: $*" >&2 && return 1; }
}
