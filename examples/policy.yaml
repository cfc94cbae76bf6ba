# yaml-language-server: $schema=../dist/policy.schema.json
name: example
store: ${REDIS_URL:-memory}
allow: { paths: [/health] }
# In this file, identity comes from a gateway's headers. api.js replaces it with the app's own sign-in.
identity: { user: "header:x-user-id", tier: "header:x-plan" }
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
