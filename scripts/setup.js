// Makes a clone ready to run: installs what is missing, then builds.
import { execSync } from "node:child_process";
import { installIfStale } from "./install.js";

const root = new URL("..", import.meta.url);
installIfStale(root, "--ignore-scripts");
execSync("npm run --silent build", { cwd: root, stdio: "inherit" });
