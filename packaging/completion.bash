# shellcheck shell=bash
# Completion for verbatim. It asks the command for the words, and so has no list of its own.

# The part of the help that is about the subcommand.
_verbatim_help() {
	case $2 in
	run) "$1" --help | grep '^  --' ;;
	explore) "$1" explore --help | grep '^  --' && _verbatim_help "$1" run ;;
	rds) "$1" rds --help | sed '/^$/,$d' ;;
	*) "$1" --help | awk -v name="$2" '/^$/ { exit } /verbatim / { is_ours = index($0, "verbatim " name " ") } is_ours' ;;
	esac
}

# The words that follow $1 in the synopses on standard input, and the alternatives to them.
_verbatim_commands() {
	sed -nE "/^$/q; s/^(Usage:)? *$1 \(?([-a-z]+( \| [-a-z]+)*).*/\2/p" | tr -d '|'
}

# Bash splits "--set=a=1,b=2" at each "=". Sets option and value to what the word at the cursor is of.
_verbatim_find_option() {
	local at=$COMP_CWORD

	value=${COMP_WORDS[at]}
	while [[ $at -gt 2 && (${COMP_WORDS[at]} == = || ${COMP_WORDS[at - 1]} == =) ]]; do
		value=${COMP_WORDS[--at]}$value
	done
	option=${COMP_WORDS[at - 1]}
	if [[ $value == --*=* ]]; then
		option=${value%%=*} value=${value#*=}
	elif [[ $value == -* ]]; then
		option=
	fi
}

_verbatim_setting_words() {
	local key=${value##*,}

	if [[ $key == *=* ]]; then
		"$1" settings | awk -v key="${key%%=*}" '$1 == key && $4 == "or" {
			for (i = 3; i == 3 || $(i - 1) == "or"; i += 2) print $i }'
	else
		"$1" settings | awk 'NR > 1 && !NF { exit } NR > 1 { print $1 "=" }'
	fi
}

_verbatim() {
	local verbatim=${1/#\~/$HOME} subcommand=${COMP_WORDS[1]} word=$2 head='' option value words at

	# What follows "--" is another command line, which bash-completion knows how to complete.
	for ((at = 2; at < COMP_CWORD; at++)); do
		[[ ${COMP_WORDS[at]} == -- ]] || continue
		if declare -F _command_offset >/dev/null; then
			_command_offset $((at + 1))
		elif ((at + 1 == COMP_CWORD)); then
			mapfile -t COMPREPLY < <(compgen -c -- "$word")
		fi
		return
	done

	_verbatim_find_option
	[[ $word != *,* ]] || head=${word%,*}, word=${word##*,}
	if ((COMP_CWORD == 1)); then
		words=$("$verbatim" --help | _verbatim_commands verbatim)
	elif [[ $subcommand == rds ]] && ((COMP_CWORD == 2)); then
		words=$("$verbatim" rds --help | _verbatim_commands 'verbatim rds')
	elif [[ $option == --set ]]; then
		words=$(_verbatim_setting_words "$verbatim")
	elif [[ $option == --skip ]]; then
		words=$("$verbatim" checks | awk 'NR > 1 && !NF { exit } NR > 1 { print $1 }')
	elif [[ $option == --net ]]; then
		words="auto $(awk -F '[: ]+' 'NR > 2 { print $1 ? $1 : $2 }' /proc/net/dev)"
	elif [[ $word == -* ]]; then
		[[ $subcommand != rds || ${COMP_WORDS[2]} != node ]] || subcommand=run
		words=$(_verbatim_help "$verbatim" "$subcommand" | sed -E 's/^(  --[-a-z]+).*/\1/' |
			grep -oE -e '--[a-z][-a-z]*')
	fi
	mapfile -t COMPREPLY < <(compgen -P "$head" -W "${words-}" -- "$word")
	[[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
	return 0
}

complete -o default -F _verbatim verbatim
