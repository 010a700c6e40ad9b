# Runs Open MPI over TCP, with each rank in a network namespace of its own. They hang on one bridge,
# by cables that the kernel's tbf slows in both directions. Nothing of Pioneer takes part.
#
#     unshare --map-root-user --net --mount bash slow-network.sh BITS_PER_SECOND RANKS PROGRAM...
set -eu
PATH=$PATH:/usr/sbin:/sbin
rate=$1 ranks=$2
shift 2

# tbf lets a bucketful pass at once, which no cable does. So the bucket is as small as the kernel's
# timers allow: 125 microseconds' worth, and at least two packets.
burst=$((rate / 64000 > 3100 ? rate / 64000 : 3100))
shaper="root tbf rate ${rate}bit burst $burst limit 16m"

mount -t tmpfs tmpfs /run
ip link set lo up
ip link add lan up type bridge
ip address add 10.9.0.254/24 dev lan
hosts=
for n in $(seq "$ranks"); do
    ip netns add "m$n"
    ip link add "port$n" up master lan type veth peer name eth0 netns "m$n"
    tc qdisc add dev "port$n" $shaper
    nsenter --net="/run/netns/m$n" sh -ec "
        ip link set lo up
        ip link set eth0 up gso_max_segs $((burst / 1514))
        ip address add 10.9.0.$n/24 dev eth0
        tc qdisc add dev eth0 $shaper"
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
