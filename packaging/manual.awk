# Turns a page of docs/ into a manual page. Tables become lists, which a terminal has room for.
# Variables: name, section, version, and summary if the page's title will not do.

function replace(text, old, new,    at, done) {
	for (done = ""; (at = index(text, old)); text = substr(text, at + length(old)))
		done = done substr(text, 1, at - 1) new
	return done text
}

# What is meant to be typed must come out as it went in.
function literal(text) {
	text = replace(replace(text, "\\", "\\e"), "-", "\\-")
	return replace(replace(text, "'", "\\(aq"), "`", "\\(ga")
}

function page_of(target) {
	sub(/\.md(#.*)?$/, "", target)
	return target == "usage" ? "`verbatim`(1)" : "`verbatim-" target "`(7)"
}

function without_links(text,    done, link, after) {
	for (done = ""; match(text, /\[[^][]*\]\([^()]*\)/); text = after) {
		done = done substr(text, 1, RSTART - 1)
		after = substr(text, RSTART + RLENGTH)
		split(substr(text, RSTART + 1, RLENGTH - 2), link, /\]\(/)
		done = done link[1]
		if (link[2] ~ /^[a-z-]+\.md/)
			done = done " (see " page_of(link[2]) ")"
	}
	return done text
}

function prose(text,    parts, count, i, done) {
	count = split(without_links(text), parts, "`")
	for (i = 1; i <= count; i++) {
		if (i % 2 == 0) {
			done = done "\\%\\fB" literal(parts[i]) "\\fR"
			continue
		}
		parts[i] = replace(parts[i], "\\", "\\e")
		while (match(parts[i], /\*\*?/)) {
			is_stressed = !is_stressed
			parts[i] = substr(parts[i], 1, RSTART - 1) (is_stressed ? "\\fI" : "\\fR") \
				   substr(parts[i], RSTART + RLENGTH)
		}
		done = done parts[i]
	}
	return done
}

function put(text) {
	print (text ~ /^[.']/ ? "\\&" : "") text
}

function flush() {
	if (pending != "")
		put(prose(pending))
	pending = ""
}

# Ends the block that is open, unless it is of this kind, and begins the next.
function enter(kind, opening) {
	if (block == kind)
		return
	flush()
	if (block == "code")
		print ".EE\n.RE"
	block = kind
	blanks = 0
	if (opening)
		print opening
}

function code(text) {
	enter("code", ".PP\n.RS 4\n.EX")
	for (; blanks; blanks--)
		print ""
	put(literal(text))
}

function cells(row, into,    count, i) {
	count = split(replace(row, "\\|", "\001"), into, / *\| */) - 2
	for (i = 1; i <= count; i++)
		into[i] = replace(into[i + 1], "\001", "|")
	return count
}

function table_row(row,    cell, count, i, separator) {
	count = cells(row, cell)
	print ".TP"
	put(cell[1] == "" ? "\\&" : prose(cell[1]))
	for (i = 2; i <= count; i++) {
		if (cell[i] == "")
			continue
		printf "%s", separator
		put(prose((heading[i] ~ /^(Meaning)?$/ ? "" : "*" heading[i] ":* ") cell[i]))
		separator = ".br\n"
	}
}

NR == 1 {
	print ".TH " toupper(name) " " section " \"\" \"verbatim " version "\"\n.ad l"
	print ".SH NAME\n" literal(name) " \\- " (summary ? summary : substr($0, 3))
	print section == 1 ? ".SH SYNOPSIS" : ".SH DESCRIPTION"
	awaits_description = section == 1
	next
}
/^```/ { is_fenced = !is_fenced; enter(""); next }
is_fenced { code($0); next }
/^$/ && block == "code" { blanks++; next }
/^$/ || /^<!--/ || /^!\[/ { enter(""); next }
/^    / && block != "list" { code(substr($0, 5)); next }
/^## / { enter(""); print ".SH " prose(toupper(substr($0, 4))); next }
/^###+ / { enter(""); sub(/^#+ /, ""); print ".SS " prose($0); next }
/^\|[-:| ]*$/ { next }
/^\|/ && block == "table" { table_row($0); next }
/^\|/ { enter("table"); cells($0, heading); next }
/^- / || /^[0-9]+\. / && block != "paragraph" {
	enter("list")
	flush()
	print ".IP " ($1 == "-" ? "\\(bu" : $1) " 3"
	pending = substr($0, length($1) + 2)
	next
}
{
	if (block != "list")
		enter("paragraph", awaits_description ? ".SH DESCRIPTION" : ".PP")
	awaits_description = 0
	sub(/^ +/, "")
	pending = pending (pending == "" ? "" : " ") $0
}
END { enter("") }
