// A Node preload: `listen(port)` without a host binds 127.0.0.1 instead of every interface.
// It binds at once, because the conformance suite reads `address()` straight after `listen()`.
const net = require("node:net");

const listen = net.Server.prototype.listen;
const IPV4 = 4;
const BACKLOG = 511;

net.Server.prototype.listen = function (port, ...rest) {
  if (!/^\d+$/.test(String(port)) || typeof rest[0] === "string") {
    return listen.call(this, port, ...rest);
  }
  const callback = rest.find((argument) => typeof argument === "function");
  if (callback) {
    this.once("listening", callback);
  }
  this._listen2("127.0.0.1", Number(port), IPV4, BACKLOG);
  return this;
};
