#!/bin/bash
# Usage: host.sh PUBLIC_KEY BIN KEPT...
# One test machine: run as the first process of new network, PID, mount and UTS namespaces.
# It gets an empty /tmp and home of its own. Only the KEPT folders, which hold the code, are common to all.
set -eu
key=$1 bin=$2
shift 2
mount -t tmpfs none /run
for index in $(seq $#); do
  mkdir -p "/run/kept/$index"
  mount --bind "${!index}" "/run/kept/$index"
done
for private in /tmp /var/tmp /dev/shm; do mount -t tmpfs none $private; done
for index in $(seq $#); do
  mkdir -p "${!index}"
  mount --bind -o ro "/run/kept/$index" "${!index}"
done

home=/tmp/home
mkdir -p $home/.ssh /run/sshd
echo "$key" >$home/.ssh/authorized_keys
echo "export PATH=$bin:\$PATH AWS_EC2_METADATA_DISABLED=true" >$home/.bashrc
sed "s#^root:.*#root:x:0:0::$home:/bin/bash#" /etc/passwd >/run/passwd
mount --bind /run/passwd /etc/passwd
ssh-keygen -q -t ed25519 -N '' -f /run/host_key

ip link set lo up
until ip -brief address show eth0 2>/dev/null | grep -q 'UP.*10\.'; do sleep 0.1; done
/usr/sbin/sshd -D -e -f /dev/null -h /run/host_key -o StrictModes=no -o UsePAM=no -o PermitRootLogin=yes &
wait
