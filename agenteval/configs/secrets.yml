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
