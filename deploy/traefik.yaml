# Traefik in front of an API, asking Headgate about each request. For the file provider.
# Traefik gives clients the rate limit headers on a denial only.
http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [headgate]
      service: api
  middlewares:
    headgate:
      forwardAuth:
        address: http://127.0.0.1:8081/auth
        # Headgate gets only these, and Traefik's own X-Forwarded headers, so a client cannot claim a user or
        # a tier. Add each header that a rule counts by, as X-Api-Key is here. Add an identity header only if
        # an earlier middleware always overwrites it.
        authRequestHeaders: [Authorization, X-Api-Key]
  services:
    api:
      loadBalancer:
        servers: [{ url: "http://127.0.0.1:3000" }]
