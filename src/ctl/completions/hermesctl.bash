# bash completion for hermesctl
# shellcheck shell=bash

_hermesctl() {
    local line=${COMP_LINE:0:COMP_POINT} words word
    # COMP_WORDS is split at every = and :, which hermesctl's words are full of.
    read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=('')
    # Readline replaces only what follows the last of those.
    local kept=${words[-1]%"$2"}

    COMPREPLY=()
    while IFS=$'\t' read -r word _; do
        if [[ $word == :files ]]; then
            compopt -o default
        else
            COMPREPLY+=("${word#"$kept"}")
        fi
    done < <("${1/#\~\//$HOME/}" completions bash -- "${words[@]:1}" 2>/dev/null)
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace
}

complete -F _hermesctl hermesctl
