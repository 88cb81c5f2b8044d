# Rules beside Kingfisher's own, for values that only their name marks as secret. nbs/08_redaction.ipynb uses them.
rules:
  - name: A value under a name such as DB_PASSWORD or api_key
    id: agenteval.named-secret
    pattern: (?i)(?:password|passwd|secret|token|(?:api|secret|access)[_-]?key)["']?[ \t]{0,3}[:=][ \t]{0,3}["']?([a-z0-9][a-z0-9_+/=!@#%^*~-]{9,}(?:\.[a-z0-9_+/=-]{16,})*)(?:[\s"'`,;&\\)}]|$)
    min_entropy: 3.0
    confidence: medium
  - name: The value of an Authorization header
    id: agenteval.authorization-header
    pattern: (?i)authorization["']?[ \t]{0,3}[:=][ \t]{0,3}["']?(?:bearer|basic|token) ([a-z0-9_.+/=~-]{20,})
    min_entropy: 3.8
    confidence: medium
  - name: A quoted value under such a name, with any punctuation
    id: agenteval.quoted-secret
    pattern: (?i)(?:password|passwd|_pass|secret|secret[_-]?key)["']?[ \t]{0,3}[:=][ \t]{0,3}["']([^\s"'\\]{10,})["']
    min_entropy: 3.0
    confidence: medium
  - name: An environment variable such as DB_PASS
    id: agenteval.environment-secret
    pattern: (?:PASSWORD|PASSWD|_PASS|_PWD|SECRET|SECRET_KEY|TOKEN|API_KEY)=["']?([^\s"'`\\;]{8,})
    min_entropy: 2.5
    confidence: medium
  - name: A password or a token on a command line
    id: agenteval.flag-secret
    pattern: (?:--(?:password|token|api-key)[ =]|\bmysql(?:dump)? [^\n]{0,80}-p)["']?([^\s"'`\\;]{10,})
    min_entropy: 3.0
    confidence: medium
  - name: The password in a database URL that names its driver
    id: agenteval.database-url
    pattern: (?i)\b[a-z]+\+[a-z0-9]+://[^\s:/@]{1,64}:([^\s@/]{3,128})@[a-z0-9]
    min_entropy: 1.0
    confidence: medium
