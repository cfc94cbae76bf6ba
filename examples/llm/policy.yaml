# Limits for an API in OpenAI's or Anthropic's shape. See docs/guides/llm-api.md.
name: llm
store: ${REDIS_URL:-memory}
accounts: { key: bearer, file: accounts.csv }
prices: # of a million tokens, in millionths of a dollar: 150000 is $0.15
  small-model: { input: 150000, output: 600000, cachedInput: 75000 }
  large-model: { input: 3000000, output: 15000000, cachedInput: 300000, cacheWrite: 3750000 }
rules:
  - name: key
    match: POST /v1/**
    by: bearer
    limits:
      - { name: requests, limit: 60, per: 1m }
      - { name: streams, limit: 5, algorithm: concurrency }
  - name: model
    match: POST /v1/**
    by: [bearer, "body:model"]
    limits: { name: tokens, limit: 100000, per: 1m }
    costFrom: { tokens: "llm:total" }
  - name: org
    match: POST /v1/**
    by: "account:org"
    limits: { name: budget, limit: 500000000, per: month } # $500
    costFrom: { budget: "llm:price" }
