"""Messages with § where a secret stands, and messages that hold none. Model-written."""

# Any value at all is a secret in these places.
SURE = r"""
{'user': b'app', 'password': b'§'}
{"client_secret":"§","n":1}
body="{\"password\": \"§\", \"n\": 1}"
"{\\\"apiKey\\\":\\\"§\\\"}"
'{\'password\': \'§\'}'
{ apiKey: '§', retries: 2 }
{ 'x-api-key': `§` }
Map(1) { 'authorization' => 'Token §' }
{"Accept"=>"*/*", "Authorization"=>"Token §"}
{:user=>"app", :password=>"§"}
#<Config @user="app", @api_key="§">
map[Accept:[*/*] X-Api-Key:[§]]
map[Authorization:[Token §] Accept:[*/*]]
http.Header{"X-Auth-Token":[]string{"§"}}
{User:app Password:§ Host:db}
apiKey := "§"
{Authorization=[Token §], Accept=[*/*]}
Login[user=app, password=§]
request.setHeader("X-Api-Key", "§");
mapOf("password" to "§")
Map(password -> §)
{:user "app", :password "§"}
Config { user: "app", password: Some("§") }
let api_key: &str = "§";
api_key: str = "§"
Settings(api_key=SecretStr('§'))
Array ( [user] => app [password] => § )
['password' => '§']
array(1) { ["password"]=>¶  string(7) "§" }
a:1:{s:8:"password";s:7:"§";}
db:¶  password: §¶  host: db
password: |¶  §
- name: DB_PASSWORD¶  value: §
[{"name": "Authorization", "value": "Token §"}]
password   = "§"
password = '''§'''
password = §
spring.datasource.password=§
<password>§</password>
<wsse:Password Type="text">§</wsse:Password>
<apiKey><![CDATA[§]]></apiKey>
<add key="ApiKey" value="§"/>
<entry key="db.password">§</entry>
<key>password</key>¶<string>§</string>
<db user="app" password="§"/>
{&quot;password&quot;:&quot;§&quot;}
[('accept', '*/*'), ('x-api-key', '§')]
[(b'authorization', b'Token §')]
[["x-api-key","§"],["accept","*/*"]]
[{"authorization", "Token §"}]
[('user', 'app'), ('password', '§')]
headers['X-Api-Key'] = '§'
os.environ["BILLING_TOKEN"] = "§"
{'X-Api-Key': ['§']}
Command '['deploy', '--token', '§']' returned non-zero exit status 1.
["deploy","--db-password","§"]
[deploy, --api-key, §]
[deploy --client-secret § -v]
deploy --password='§ x'
deploy -token §
java -Ddb.password=§ -jar a.jar
keytool -storepass §
curl -u app:§ https://example.com
['curl', '--user', 'app:§']
curl -H 'X-Api-Key: §' https://example.com
curl -H "Authorization: token §" https://example.com
curl -b 'id=§' https://example.com
curl -d 'user=app&password=§&n=1'
mysql -h db -uapp -p§ shop
['sshpass', '-p', '§', 'ssh', 'db']
docker login -u app -p § registry
redis-cli -h cache -a §
BILLING_KEY=§ ./migrate
export PGPASSWORD="§"
MYSQL_PWD=§ mysql
DB_PASS=§
GITHUB_PAT=§
AWS_SECRET_ACCESS_KEY=§
$env:BILLING_KEY = "§"
environ({'HOME': '/root', 'BILLING_KEY': '§'})
//registry.example.com/:_authToken=§
app:§@tcp(db:3306)/shop
cannot reach app:§@db:5432
amqp://app:§@queue/
postgresql://app:§/x@db/shop
"postgres:\/\/app:§@db:5432\/shop"
jdbc:oracle:thin:app/§@//db:1521/shop
jdbc:mysql://db/shop?user=app&password=§
Server=db;User Id=app;Password=§;Encrypt=true
DRIVER={SQL Server};UID=app;PWD={§;x};
AccountName=a;AccountKey=§==;EndpointSuffix=x
/login?next=%2Fa%3Fpassword%3D§
Set-Cookie: id=§; Path=/; HttpOnly
> Cookie: theme=dark; id=§
{'Cookie': 'theme=dark; id=§'}
JSESSIONID=§
Proxy-Authorization: Negotiate §
Authorization: Digest username="app", response="§"
Ocp-Apim-Subscription-Key: §
PRIVATE-TOKEN: §
Invalid header value b'Token §\n'
Invalid leading whitespace in header value: ' §'
Headers.append: "§¶" is an invalid header value.
get(url, auth=('app', '§'))
HTTPBasicAuth("app", "§")
ALTER USER app WITH PASSWORD '§'
API key: §
send: b'GET / HTTP/1.1\r\nAuthorization: Token §\r\nX-Api-Key: §\r\n\r\n'
"deploy" "--password" "§"
'x-api-key' => array(0 => '§')
<property name="password"><value>§</value></property>
BILLING_CREDS=§
password=a'§
app:§@[::1]:5432
password <- "§"
password = Just "§"
password: Optional("§")
AWS_KEY=§
SMS_KEY: §
environ({'HOME': '/root', 'MAPS_KEY': '§'})
twine upload -u __token__ -p §
unzip -P § a.zip
"""
# In these, only a value that looks random is.
DOUBTFUL = r"""
invalid token: §
{"token": "§"}
{'stripe_key': '§'}
{ auth: 'app:§' }
cookies={'sessionid': '§'}
<Cookie session=§ for example.com/>
[ 'Host', 'example.com', 'Authorization', 'Token §' ]
('token', '§')
sent Token § twice
Incorrect API key provided: §.
the password is §
machine example.com login app password §
ENV BILLING_KEY §
API_KEY_STAGING=§
BILLINGKEY=§
jwt=§
Bearer §
https://§@localhost/repo.git
"""
HARMLESS = r"""
pass=3 fail=2
ENTER_KEY=13
Lexeme(token=IDENT)
GITHUB_SHA=9f8a7b6c5d4e3f2a1b0c
x-request-id: 9f8a7b6c5d4e3f2a1b0c
token expired, request id 9f8a7b6c5d4e3f2a1b0c
git log -p 9fceb02d0ae598e95dc970b74767f19372d61af8
pytest -k test_sha256_roundtrip_v2 -p xdist
auth failed in TestCheckoutFlow2024Regression
no token in /tmp/a8f3k2m9x1q7z4/out.txt
MASK=0xFFFF0000FFFF0000
error: unknown start of token: \
error: unknown start of token: \u{2212}
push(Token::Plus);
syntax error at token: IDENTIFIER
Unexpected token: foo123bar
invalid token: StringLiteral
bad token: ';'
unknown token: string_literal
unknown token: x1y2z3
invalid token: RParen
bad token: SEMICOLON_2
password = user.password
secret = random.randint(1, 100)
Missing required secret: DATABASE_URL
test_password: assert 1 == 2
Token { kind: Plus, token: "+" }
No terminal matches, token: NEWLINE
a.c:1:1: error: expected ';' before '}' token
Unexpected token '<', "<html>" is not valid JSON
let token = lexer.next();
token = tokens[i]
if token == "end":
fn login(password: &str, token: Token) {
def login(password: str, api_key: Optional[str] = None):
password: String,
connect(password=password)
password = request.form["password"]
api_key=os.environ["API_KEY"]
self.secret = config.secret
password=None
PASSWORD=$DB_PASSWORD
password: This field is required.
{'password': ['Ensure this field has at least 8 characters.'], 'token': ['required']}
{"password": "must be longer"}
{'password': {'type': 'string'}}
{'password': '', 'user': 'app'}
missing keys: ['password', 'address_line1', 'api_key']
missing headers: ['x-api-key', 'content-type']
{'loc': ('body', 'password'), 'msg': 'field required'}
'password' is a required property
KeyError: 'api_key'
--token is required
usage: deploy [--token TOKEN] [--password PASSWORD]
deploy --password --verbose
max_tokens=512 token_count=3 password_length=12 token_type=bearer
PRIMARY_KEY=id SORT_KEY=created_at cache_key=user42abc
Duplicate entry 'a' for key 'users.email'
unknown key: line2total
PWD=/home/app
password_file=/run/secrets/db1
tests passed: 3, bypass=true, author=ann1234
PASS: test_total_2x
--- PASS: TestTotal2x (0.00s)
signature: (a: int) -> str
Authorization header is missing
password authentication failed for user "app"
Access denied (using password: YES)
mkdir -p build && docker run -p 80:80 -u 1000:1000 app
mysql -u app -p shop
image app:1.2@sha256:0123abcd
git@localhost:shop/app.git
http://host:8080/a@b
npm:left-pad@latest
Vec<Token>, Option<Password> is not Copy
test_auth.py:12: AssertionError
src/token.rs:4:5
FAILED tests/test_a.py::test_password - assert 1 == 2
"""
# And in these, only one that is long as well.
UNTOLD = r"""
STRIPE_SK=§ ./pay
MAILGUN=§ ./send
{"Env":["PATH=/bin","PAYMENTS_LIVE=§"]}
x-honeycomb-team: §
['deploy', '-p', '§']
deploy -t §
smbclient -U app%§ //host/share
smtp.login('app', '§')
[{<<"x-api-key">>,<<"§">>}]
{&#39;password&#39;: &#39;§&#39;}
| password | § |
cookies={'app': '§'}
api_keys=['§', '§']
<input name="password" type="text" value="§">
https://example.com/callback?code=§
postgres://app:it's§@db/shop
"""


def messages(block):
    return [line.replace("¶", "\n") for line in block.strip().split("\n")]
