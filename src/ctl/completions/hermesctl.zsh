#compdef hermesctl

_hermesctl() {
    local line word meaning
    local -a whole open
    for line in ${(f)"$(${~words[1]} completions zsh -- "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"}; do
        word=${line%%$'\t'*} meaning=${line#*$'\t'}
        case $word in
            :files) compset -P '*='; _files; return ;;
            *=) open+=($word) ;;
            *) whole+=("${word//:/\\:}${meaning:+:$meaning}") ;;
        esac
    done
    compadd -S '' -a open || _describe hermesctl whole
}

# Found on fpath, this file is the function's body. Sourced, it has to register the function.
if [[ $funcstack[1] == _hermesctl ]]; then
    _hermesctl "$@"
else
    compdef _hermesctl hermesctl
fi
