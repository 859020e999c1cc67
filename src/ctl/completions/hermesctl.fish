# fish completion for hermesctl

function __hermesctl_complete
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l candidates (hermesctl completions fish -- $words[2..] "$typed" 2>/dev/null)
    if test "$candidates" = :files
        set -l kept (string match --regex -- '^.*=' "$typed")
        set -l paths (__fish_complete_path (string replace --regex -- '^.*=' '' "$typed"))
        string join \n -- "$kept"$paths
    else
        string join \n -- $candidates
    end
end

complete --command hermesctl --no-files --arguments '(__hermesctl_complete)'
