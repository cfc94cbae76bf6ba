// An API behind Headgate. PORT sets its port; REDIS_URL shares its counts through Redis.
import express from "express";
import { rateLimit } from "headgate/express";
import { redisStore } from "headgate/redis";

const { PORT = 3000, REDIS_URL } = process.env;
const store = REDIS_URL ? redisStore({ url: REDIS_URL }) : undefined;

const app = express();
app.use(rateLimit({ name: "example", store, limits: "10/minute" }));
app.get("/api/hello", (req, res) => res.json({ hello: "world", remaining: req.rateLimit.remaining }));

const server = app.listen(Number(PORT), "127.0.0.1", (error) => {
  if (error) throw error;
  const origin = `http://127.0.0.1:${server.address().port}`;
  console.log(
    `The example API is at ${origin}, counting in ${store ? "Redis" : "memory"}. Run into its limit:`,
  );
  console.log(`  curl -i "${origin}/api/hello?try=[1-11]"`);
});
