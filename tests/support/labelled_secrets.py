"""Secrets as programs print them. Each has the word `leak` in its value."""

LABELLED = r"""
vllm serve m --api-key leak1 --port 8000
vllm serve m --api_key=leak1
train.py --hf-token leak1
login --password 'my leak 1'
obsutil config --sk leak1 --ak=leak2
Command '['vllm', 'serve', '--api-key', 'leak1']' returned 1
non-default args: {'api_key': ['leak1', 'leak2'], 'port': 8000}
Namespace(api_key=['leak1'], hf_token='leak2')
{"secret_key": "leak1", "access_key_id": "leak2"}
{\"password\": \"leak1\"}
os.environ['WANDB_API_KEY'] = 'leak1'
api_key=SecretStr('leak1')
OBS_SK=leak1 OBS_AK=leak2
export OPENAI_KEY="leak1"
AWS_SECRET_ACCESS_KEY=leak/1+leak
MYSQL_PWD=leak1 DB_PASS=leak2 GITHUB_PAT=leak3
ak: leak1, sk: leak2
password   = a&b;leak1
password2: leak1
auth=('me', 'leak1')
Authorization: Token leak1
Authorization: AWS4-HMAC-SHA256 Credential=leak1, Signature=leak2
Proxy-Authorization: Basic leak1
X-Auth-Token: leak1
Cookie: a=leak1; b=leak2
<password>leak1</password>
wandb_api_key ................ leak1
Incorrect API key: leak1
the password is leak1
curl -s -u me:leak1
sshpass -p leak1 scp a b
docker login -u me -p leak1
密码：leak1
eyJhbGciOiJIUzI1NiJ9.leakleakleak.leak
AKIAleakleakleakleak
""".strip().splitlines()
