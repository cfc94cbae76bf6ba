# yaml-language-server: $schema=../dist/policy.schema.json
name: example
store: ${REDIS_URL:-memory}
allow: { paths: [/health] }
# api.js adds the identity: the user and the tier of a request.
rules:
  - { name: search, match: GET /api/search, by: user, limits: 1000/minute }
  - { name: profile, match: GET /api/profile, by: user, limits: 100/minute }
  - { name: send-email, match: POST /api/send-email, by: user, limits: 10/minute }
  - { name: login, match: POST /api/login, by: ip, limits: 5/5m, refundOn: [2xx], ban: 15m }
  - name: plan
    match: /api/**
    by: user
    limits: 100/hour
    tiers: { paid: 10000/hour }
