# gnuplot -e "data = 'FILE'" sweeps.gp >sweeps.svg, where FILE is from `bench --data`.
set terminal svg size 960, 1000 font "sans-serif,13" background "white"
set datafile separator tab
set datafile missing NaN

paths = "self host rings wire 1500"
titles = "'One process' 'One host' 'One host, cross-memory=off' 'The wire, MTU 4200' 'The wire, MTU 1500'"
figure(sweep, name) = strcol(1) eq path && strcol(2) eq sweep && strcol(3) eq cpus ? column(name) : NaN

set logscale xy
set xrange [1:2**28]
set yrange [0.001:300]
set xtics ("1 B" 1, "64 B" 2**6, "4 KiB" 2**12, "64 KiB" 2**16, "1 MiB" 2**20, "256 MiB" 2**28) nomirror
set ytics nomirror
unset mytics
set ylabel "GB/s" offset 2
set grid linetype 1 linecolor "#e4e4e4"
set border 3
set key bottom right reverse Left
set style data lines

set multiplot layout 3, 2
do for [i = 1:words(paths)] {
	# A line keeps to one distance between the CPUs: the one at which most was measured.
	path = word(paths, i)
	near = 0
	far = 0
	stats [*:*] [*:*] data using (near = near + (strcol(1) eq path && strcol(3) eq "near"), \
		far = far + (strcol(1) eq path && strcol(3) eq "far"), 1) nooutput
	if (near + far == 0) { continue }
	cpus = near >= far ? "near" : "far"

	set title sprintf("%s (%s CPUs)", word(titles, i), cpus)
	plot data using 4:(figure("send-sweep", 7)) title "memcpy" linecolor "#888888" dashtype 2, \
		"" using 4:(figure("send-sweep", 6)) title "UCX tag" linecolor "black" linewidth 1.5, \
		"" using 4:(figure("read-sweep", 5)) title "READ" linecolor "#009e73" linewidth 2, \
		"" using 4:(figure("write-sweep", 5)) title "WRITE" linecolor "#d55e00" linewidth 2, \
		"" using 4:(figure("send-sweep", 5)) title "SEND" linecolor "#0072b2" linewidth 2
}
unset multiplot
