# Apply once, in the region of cluster.yaml. `ray up` stops until you have. It replaces Ray's defaults, which
# open SSH to the world and give the head full rights to EC2 and S3.
#
#   aws cloudformation deploy --template-file examples/aws-setup.yaml --stack-name defer-sweep \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides SshFrom=YOUR.IP.ADDRESS.HERE/32
AWSTemplateFormatVersion: "2010-09-09"
Description: The security group and the head's role for a defer-sweep cluster, in the default VPC

Parameters:
  SshFrom:
    Type: String
    Description: The addresses that may reach the cluster by SSH, such as 203.0.113.7/32
    AllowedPattern: ^(\d{1,3}\.){3}\d{1,3}/(1[6-9]|2\d|3[0-2])$
    ConstraintDescription: must be an IPv4 range no wider than /16
  TableBucket:
    Type: String
    Default: ""
    Description: An S3 bucket that the head may read tables from, if any

Conditions:
  ReadsTables:
    Fn::Not:
      - Fn::Equals: [{Ref: TableBucket}, ""]

Resources:
  SecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupName: defer-sweep
      GroupDescription: SSH from one range, and anything between the nodes
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}

  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {"Fn::GetAtt": [SecurityGroup, GroupId]}
      SourceSecurityGroupId: {"Fn::GetAtt": [SecurityGroup, GroupId]}
      IpProtocol: "-1"

  # Ray looks for a group's name in a VPC of its own choosing, and makes an open group if it is not there.
  # This hands it the group's id, which nobody has to copy into cluster.yaml.
  Network:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: defer-sweep
      LaunchTemplateData:
        SecurityGroupIds: [{"Fn::GetAtt": [SecurityGroup, GroupId]}]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: defer-sweep-head
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: scale-this-cluster
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Look
                Effect: Allow
                Action: ["ec2:DescribeInstances", "ec2:DescribeInstanceTypes", "ec2:DescribeLaunchTemplateVersions"]
                Resource: "*"
              - Sid: StartTaggedWorkers
                Effect: Allow
                Action: "ec2:RunInstances"
                Resource: {"Fn::Sub": "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
                Condition:
                  StringEquals: {"aws:RequestTag/ray-cluster-name": defer-sweep}
              - Sid: StartThemWith
                Effect: Allow
                Action: "ec2:RunInstances"
                Resource:
                  - Fn::Sub: "arn:aws:ec2:${AWS::Region}::image/*"
                  - Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/*"
                  - Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${Network}"
                  - Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*"
                  - Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:security-group/${SecurityGroup.GroupId}"
                  - Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*"
                  - Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*"
                  - Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:volume/*"
              - Sid: TagThemAtTheStart
                Effect: Allow
                Action: "ec2:CreateTags"
                Resource: {"Fn::Sub": "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
                Condition:
                  StringEquals: {"ec2:CreateAction": RunInstances}
              - Sid: TagAndEndOnlyThisCluster
                Effect: Allow
                Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
                Resource: {"Fn::Sub": "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
                Condition:
                  StringEquals: {"aws:ResourceTag/ray-cluster-name": defer-sweep}
              - Sid: FindTheImage
                Effect: Allow
                Action: "ssm:GetParameters"
                Resource: {"Fn::Sub": "arn:aws:ssm:${AWS::Region}::parameter/aws/service/deeplearning/*"}
              - Sid: AnAccountsFirstSpotRequest
                Effect: Allow
                Action: "iam:CreateServiceLinkedRole"
                Resource: {"Fn::Sub": "arn:aws:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*"}
                Condition:
                  StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}

  TableAccess:
    Type: AWS::IAM::Policy
    Condition: ReadsTables
    Properties:
      PolicyName: read-tables
      Roles: [{Ref: HeadRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:GetObject", "s3:ListBucket"]
            Resource:
              - Fn::Sub: "arn:aws:s3:::${TableBucket}"
              - Fn::Sub: "arn:aws:s3:::${TableBucket}/*"

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: defer-sweep-head
      Roles: [{Ref: HeadRole}]
