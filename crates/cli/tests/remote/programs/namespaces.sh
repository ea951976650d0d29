# Runs a job on three hosts, each a network namespace with a name of its own, joined by a bridge.
# It is started in new network and mount namespaces, so nothing of it is seen outside or left behind.
set -e
outboard=$1 program=$2
PATH=$PATH:/usr/sbin
mount -t tmpfs none /run
ip link set lo up
ip link add switch up type bridge
for n in 1 2 3; do
  ip netns add node$n
  ip link add port$n up master switch type veth peer name eth0 netns node$n
  ip -n node$n address add 10.0.0.$n/24 dev eth0
  ip -n node$n link set eth0 up
  ip -n node$n link set lo up
done
enter='exec ip netns exec $0 unshare --uts sh -c "hostname $0 && exec \"\$@\"" - "$@"'
job() {
  UCX_NET_DEVICES=eth0 mpiexec.mpich -n 1 sh -c "$enter" node1 "$outboard" "$@" \
    : -n 1 sh -c "$enter" node2 "$outboard" serve : -n 1 sh -c "$enter" node3 "$outboard" serve
}
job devices --remote
job run --remote "$program"
# The edges crossed the bridge.
ip -statistics -json link show port3 | grep -Eq '"rx":\{"bytes":[0-9]{5}'
