# Runs Open MPI over TCP, with each rank in a network namespace of its own. They hang on one bridge,
# by cables that the kernel's tbf slows in both directions. Nothing of Pioneer takes part.
#
#     unshare --map-root-user --net --mount bash slow-network.sh BITS_PER_SECOND BUCKET RANKS PROGRAM...
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
rate=$1 bucket=$2 ranks=$3
shift 3

# tbf lets a bucketful pass at once, which no cable does. The bucket holds one packet and BUCKET
# microseconds' worth more. A timer that is later than that overflows it, and slows the link.
burst=$((1514 + rate * bucket / 8000000))
segments=$((burst > 2 * 1514 ? burst / 2 / 1514 : 1))

# shape DEVICE src|dst prints the commands for one direction of a cable. Its flows take turns, as
# under Linux's usual fq_codel, which not every kernel has. In one deep queue, acknowledgements
# would wait behind data, so the bare ones, of 52 bytes, count as a flow too.
shape() {
    echo "qdisc add dev $1 root handle 1: tbf rate ${rate}bit burst $burst limit 16m"
    echo "qdisc add dev $1 parent 1:1 handle 2: htb"
    flow "$1" 99 1 "u16 52 0xffff at 2"
    for peer in $(seq "$ranks"); do
        flow "$1" "$peer" 2 "ip $2 10.9.0.$peer"
    done
}

# flow DEVICE NUMBER PRIORITY MATCH
flow() {
    echo "class add dev $1 parent 2: classid 2:$2 htb rate 100gbit burst 16m cburst 16m quantum 1514"
    echo "qdisc add dev $1 parent 2:$2 bfifo limit 16m"
    echo "filter add dev $1 parent 2: prio $3 protocol ip u32 match $4 flowid 2:$2"
}

mount -t tmpfs tmpfs /run
ip link set lo up
ip link add lan up type bridge
ip address add 10.9.0.254/24 dev lan
hosts=
for n in $(seq "$ranks"); do
    ip netns add "m$n"
    ip link add "port$n" up master lan type veth peer name eth0 netns "m$n"
    shape "port$n" src | tc -batch -
    nsenter --net="/run/netns/m$n" sh -ec "
        ip link set lo up
        # The host's own choice may be BBR, which paces below the link's rate.
        echo reno > /proc/sys/net/ipv4/tcp_congestion_control
        # A prediction has a send buffer of 2 MiB throughout. The kernel's own starts small and grows
        # with the rate, and about half of it goes to book-keeping.
        echo 4096 4194304 4194304 > /proc/sys/net/ipv4/tcp_wmem
        ip link set eth0 up gso_max_segs $segments
        ip address add 10.9.0.$n/24 dev eth0"
    shape eth0 dst | nsenter --net="/run/netns/m$n" tc -batch -
    hosts=$hosts${hosts:+,}10.9.0.$n
done

# The launcher reaches each namespace through this stand-in for rsh.
cat > /run/rsh <<'END'
#!/bin/sh
machine=m${1##*.}
shift
exec nsenter --net="/run/netns/$machine" unshare --uts sh -c "hostname $machine; $*"
END
chmod +x /run/rsh

exec mpiexec.openmpi --allow-run-as-root --host "$hosts" -n "$ranks" --bind-to none \
    --mca plm_rsh_agent /run/rsh --mca plm_rsh_no_tree_spawn 1 \
    --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include eth0 \
    --mca mpi_yield_when_idle $((ranks > $(nproc))) "$@"
