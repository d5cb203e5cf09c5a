# A small head that trains nothing, and spot GPU workers that scale from zero and back.
# Apply examples/aws-setup.yaml once, then from the top of this checkout: ray up cluster.yaml --no-config-cache
# docs/cluster.md goes from there to ray down.
cluster_name: defer-sweep
auth_mode: token
max_workers: 4                      # EDIT: the most GPU machines that you will pay for at once
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1                 # EDIT: where you applied examples/aws-setup.yaml
  cache_stopped_nodes: false        # terminate idle nodes: a stopped one still pays for its disk
  security_group:
    GroupName: defer-sweep          # for a node type that you add without the LaunchTemplate below

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge      # it holds the table twice: give it 3 times the table's size in memory
      # examples/aws-setup.yaml makes both. The launch template pins its security group, and with that the VPC.
      IamInstanceProfile: {Name: defer-sweep-head}
      LaunchTemplate: &network {LaunchTemplateName: defer-sweep, Version: $Latest}
      # AWS's Deep Learning Base image. It has Python 3.14, and the driver for CUDA 13 that our torch needs.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-26.04/latest/ami-id
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 120, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    resources: {CPU: 4, GPU: 1}     # keep these true to the instance type
    node_config:                    # workers have no AWS rights at all
      InstanceType: g5.xlarge       # its GPU has bfloat16, which stage one uses
      InstanceMarketOptions: {MarketType: spot}
      LaunchTemplate: *network
      ImageId: *image
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

file_mounts:                        # the checkout, less its tests and whatever else lies in it
  ~/defer-sweep/losses: losses
  ~/defer-sweep/trainers: trainers
  ~/defer-sweep/sweeper: sweeper
  ~/defer-sweep/pyproject.toml: pyproject.toml
  ~/defer-sweep/constraints.txt: constraints.txt
  ~/defer-sweep/README.md: README.md
  ~/defer-sweep/LICENSE: LICENSE
  ~/defer-sweep/costs.yaml: costs.yaml
rsync_exclude: [__pycache__]

setup_commands:
  # A first-boot job may hold apt's lists for minutes, and `apt-get update` does not wait for it.
  - test -x ~/venv/bin/pip || for try in $(seq 60); do sudo apt-get -q update && break; sleep 10; done
  - test -x ~/venv/bin/pip || { sudo apt-get -qy -o DPkg::Lock::Timeout=600 install python3-venv && python3 -m venv ~/venv; }
  - cd ~/defer-sweep && ~/venv/bin/pip install --quiet --constraint constraints.txt '.[aws]'
  # The head reads tables on S3 as its role, whose credentials come from the metadata address.
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH AWS_EC2_METADATA_DISABLED=false' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# A node's address is the one that ssh reached it on. Even with statistics off Ray posts one report, here to nowhere.
# Ubuntu 26.04 keeps /tmp in memory, so Ray's logs and spilled objects go to /var/tmp. The symbolic link is for
# `ray monitor` and `--address auto`, which look in /tmp/ray.
head_start_ray_commands:
  - ray stop
  - mkdir -p /var/tmp/ray && rm -rf /tmp/ray && ln -s /var/tmp/ray /tmp/ray
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
    ray start --head --port=6379 --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1 --disable-usage-stats
    --temp-dir=/var/tmp/ray
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456
    ray start --address=$RAY_HEAD_IP:6379 --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
    --temp-dir=/var/tmp/ray
