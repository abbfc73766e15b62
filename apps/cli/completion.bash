# shellcheck shell=bash
# Completes the commands and flags of `weft`, which it reads from --help. Files complete as usual.

_weft() {
  local word=$2 flag=$3 words command=("$1") next help
  if [[ $flag == = ]]; then flag=${COMP_WORDS[COMP_CWORD - 2]}; fi
  help=$("${command[@]}" --help 2>/dev/null)
  for next in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $next != -* && ${help,,} == *$'\n'subcommands:* ]] || break
    command+=("$next")
    help=$("${command[@]}" --help 2>/dev/null)
  done

  if [[ ${command[1]-} == launch && $word != -* && $flag != --* && $word != */* ]]; then
    words=$(compgen -c -- "$word") # The program to launch.
  elif [[ $word == -* ]]; then
    words=$(grep -E '^ +-' <<<"$help" | grep -Eo -- '--[a-z-]+' | sort -u)
  elif [[ $flag == --device ]]; then
    words='cpu cuda'
  elif [[ $flag == --log-format ]]; then
    words='text json'
  elif [[ $flag == --role ]]; then
    words='site coordinator submitter observer'
  else
    words=$(sed -n '/^Subcommands:/I,/^$/s/^  \([a-z][a-z]*\) .*/\1/p' <<<"$help")
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _weft weft
