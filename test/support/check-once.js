import { createLimiter } from "headgate";

console.log(createLimiter({ limits: "1/30d" }).checkSync("a").reason);
