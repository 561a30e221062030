# shellcheck shell=bash
# Completion for nfltrctl, which itself knows its commands, options, agents and machines.

_nfltrctl() {
    local word words=() candidate

    # bash splits --option=value and user@host:port into pieces.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
        if ((${#words[@]} > 0)) && [[ $word == [=:@] || ${words[-1]} == *[=:@] ]]; then
            words[-1]+=$word
        else
            words+=("${word/#\~\//$HOME/}")
        fi
    done

    COMPREPLY=()
    while IFS=$'\t' read -r candidate _; do
        case $candidate in
        :files) compopt -o default ;;
        :directories) compopt -o dirnames ;;
        *) COMPREPLY+=("$candidate") ;;
        esac
    done < <("${1/#\~\//$HOME/}" --complete "${words[@]}" 2>/dev/null)
}

complete -F _nfltrctl nfltrctl
