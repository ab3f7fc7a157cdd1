#!/bin/bash
# The first process of a node's namespaces. Starts each command that it reads, and ends with its
# input, which ends every other process too. The arguments are the cgroup v1 controllers.
set -eu
mount -t tmpfs none /run
mount -t tmpfs none /var/lib
mount -t tmpfs none /var/log

# The kubelet sets these for the whole machine unless it finds them so. It gets plain files
# instead, and all other settings are read-only but for those of its own network.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

# Mounted afresh, each hierarchy begins at the node's own cgroup.
umount --recursive /sys
mount -t sysfs -o ro none /sys
mount -t tmpfs none /sys/fs/cgroup
for controllers; do
  mkdir "/sys/fs/cgroup/${controllers#name=}"
  mount -t cgroup -o "$controllers" none "/sys/fs/cgroup/${controllers#name=}"
done
mount --make-rshared /

hostname node
ip link set lo up
ip link add node type bridge
ip address add 192.0.2.1/24 dev node
ip link set node up

echo ready
while read -r program arguments; do
  $program $arguments >"$program.log" 2>&1 </dev/null &
done
