"""cluster.yaml against a simulated AWS."""

import ast
import re

import boto3
import pytest
from botocore.exceptions import ClientError
from moto import mock_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from tests.helpers import ROOT

SSH_FROM = "203.0.113.7/32"


def prepared(name):
    return prepare_config(YAML(typ="safe").load(ROOT / name))


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/own-machines.yaml"])
def test_ray_accepts_the_cluster_files(name):
    config = prepared(name)
    validate_config(config)
    assert config["auth_mode"] == "token"
    commands = " ".join(
        config["head_start_ray_commands"]
        + config["worker_start_ray_commands"]
        + config["head_setup_commands"]
        + config["worker_setup_commands"]
    )
    assert commands.count("--node-ip-address") == 2
    assert (
        "0.0.0.0" not in commands and "latest" not in commands and "http" not in " ".join(config["head_setup_commands"])
    )


@pytest.mark.parametrize("name", ["cluster.yaml", "docs/cluster.md"])
def test_documented_ray_up_commands_bypass_the_cached_security_group(name):
    options = re.findall(r"ray up cluster\.yaml(.*)", (ROOT / name).read_text())
    assert options and all("--no-config-cache" in text for text in options)


def test_nodes_keep_rays_temporary_directory_on_disk():
    config = prepared("cluster.yaml")
    for node_type in ("head", "worker"):
        assert "--temp-dir=/var/tmp/ray" in config[f"{node_type}_start_ray_commands"][-1].split()


@pytest.fixture
def aws(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    with mock_aws():
        yield


def bootstrapped():
    config = AWSNodeProvider.fillout_available_node_types_resources(prepared("cluster.yaml"))
    validate_config(config)
    return AWSNodeProvider.bootstrap_config(config)


def groups():
    return {group["GroupId"] for group in boto3.client("ec2").describe_security_groups()["SecurityGroups"]}


def add_a_vpc_that_ray_would_prefer():
    """Ray takes the first public subnet, with zones sorted from Z to A."""
    ec2 = boto3.client("ec2")
    *_, last = sorted(ec2.describe_subnets()["Subnets"], key=lambda subnet: subnet["AvailabilityZone"])
    ec2.delete_subnet(SubnetId=last["SubnetId"])
    vpc = ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.9.0.0/24", AvailabilityZone=last["AvailabilityZone"])
    ec2.modify_subnet_attribute(SubnetId=subnet["Subnet"]["SubnetId"], MapPublicIpOnLaunch={"Value": True})


def test_without_the_template_bootstrap_stops_and_makes_no_group(aws):
    before = groups()
    with pytest.raises(ClientError, match="InvalidLaunchTemplateName"):
        bootstrapped()
    assert groups() == before


def test_bootstrap_uses_the_templates_group_vpc_and_role_and_widens_none(aws):
    add_a_vpc_that_ray_would_prefer()
    boto3.client("cloudformation").create_stack(
        StackName="defer-sweep",
        TemplateBody=(ROOT / "examples/aws-setup.yaml").read_text(),
        Parameters=[{"ParameterKey": "SshFrom", "ParameterValue": SSH_FROM}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    before, config = groups(), bootstrapped()
    assert groups() == before
    head, worker = (config["available_node_types"][name] for name in ("head", "gpu"))
    assert (head["resources"]["CPU"], worker["resources"]["GPU"], worker["min_workers"], worker["max_workers"]) == (
        0,
        1,
        0,
        4,
    )
    assert "IamInstanceProfile" not in worker["node_config"]

    ids = head["node_config"]["SecurityGroupIds"]
    assert worker["node_config"]["SecurityGroupIds"] == ids
    (group,) = boto3.client("ec2").describe_security_groups(GroupIds=ids)["SecurityGroups"]
    for node in (head, worker):
        subnets = boto3.client("ec2").describe_subnets(SubnetIds=node["node_config"]["SubnetIds"])["Subnets"]
        assert {subnet["VpcId"] for subnet in subnets} == {group["VpcId"]}
    rules = group["IpPermissions"]
    assert [(rule["FromPort"], rule["ToPort"], r["CidrIp"]) for rule in rules for r in rule["IpRanges"]] == [
        (22, 22, SSH_FROM)
    ]
    assert [pair["GroupId"] for rule in rules for pair in rule["UserIdGroupPairs"]] == ids

    iam = boto3.client("iam")
    profile = iam.get_instance_profile(InstanceProfileName=head["node_config"]["IamInstanceProfile"]["Name"])
    (role,) = (role["RoleName"] for role in profile["InstanceProfile"]["Roles"])
    assert [found["RoleName"] for found in iam.list_roles()["Roles"]] == [role]
    assert iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"] == []
    (policy,) = iam.list_role_policies(RoleName=role)["PolicyNames"]
    # moto keeps a template's policy as the text of a Python dict.
    document = ast.literal_eval(iam.get_role_policy(RoleName=role, PolicyName=policy)["PolicyDocument"])
    assert len(document["Statement"]) == 7
    for statement in document["Statement"]:
        actions = str(statement["Action"])
        assert "*" not in actions and "s3:" not in actions and "PassRole" not in actions
        assert statement["Resource"] != "*" or all(action.startswith("ec2:Describe") for action in statement["Action"])
        if "Terminate" in actions:
            assert statement["Condition"]["StringEquals"] == {
                "aws:ResourceTag/ray-cluster-name": config["cluster_name"]
            }
