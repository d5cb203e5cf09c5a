# Machines that you already have. Each needs ssh with your key, rsync, and the same patch release of Python 3.14.
# Ray's ports must be open between them, and closed to everyone else.
# From the top of this checkout: ray up examples/own-machines.yaml
cluster_name: defer-sweep-own
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10                       # EDIT
  worker_ips: [192.0.2.11, 192.0.2.12]      # EDIT

auth:
  ssh_user: ubuntu                          # EDIT
  ssh_private_key: ~/.ssh/id_ed25519        # EDIT: it is copied to the head, which starts the workers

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
  - test -x ~/defer-sweep-venv/bin/pip3.14 || python3.14 -m venv --clear ~/defer-sweep-venv
  - cd ~/defer-sweep && ~/defer-sweep-venv/bin/pip install --quiet --constraint constraints.txt .
  - grep -q defer-sweep-venv ~/.bashrc || echo 'export PATH=~/defer-sweep-venv/bin:$PATH' >> ~/.bashrc

# The usual `ray stop` is left out, since it would end other people's Ray jobs on a shared machine.
# A node's address is the one that ssh reached it on. Even with statistics off Ray posts one report, here to nowhere.
# Remove --num-cpus=0 and --num-gpus=0 to train on the head too. Autoscaler v1 starts every listed worker.
head_start_ray_commands:
  - >-
    pgrep -u $USER -x gcs_server -a | grep -qF -- --gcs_server_port=6379 ||
    RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
    ray start --head --port=6379 --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3) --num-cpus=0 --num-gpus=0
    --autoscaling-config=~/ray_bootstrap_config.yaml --include-dashboard=false --disable-usage-stats
worker_start_ray_commands:
  - >-
    pgrep -u $USER -x raylet -a | grep -qF -- --gcs-address=$RAY_HEAD_IP:6379 ||
    MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456
    ray start --address=$RAY_HEAD_IP:6379 --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
