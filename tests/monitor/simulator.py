"""
An InfiniBand subnet in ibsim, routed by opensm. It needs a network namespace of its own.

ibsim's library frees only one agent of each port that is closed, and has 32. libibnetdisc registers
two, so one process can discover a simulated subnet only about 30 times.
"""

import glob
import os
import re
import signal
import subprocess

from support import Monitor, Process, eventually, only, output_of, scratch


def fat_tree(radix, levels, narrow=()):
    """Hosts are node1 and up. `narrow` lists the hosts whose cable has one lane."""
    half = radix // 2
    pods = radix if levels == 3 else 1
    leaves = half if levels == 3 else radix
    cables = []
    for leaf in range(pods * leaves):
        for at in range(half):
            cables.append((f"node{leaf * half + at + 1} hca0", 1, f"leaf{leaf + 1}", at + 1))
            cables.append((f"leaf{leaf + 1}", half + at + 1, f"spine{leaf // leaves * half + at + 1}", leaf % leaves + 1))
    for spine in range(pods * half if levels == 3 else 0):
        for at in range(half):
            cables.append((f"spine{spine + 1}", half + at + 1, f"core{spine % half * half + at + 1}", spine // half + 1))
    return describe(cables, radix, narrow)


def ring(size):
    """Of switches, each with one host."""
    return describe([cable for at in range(1, size + 1) for cable in (
        (f"node{at} hca0", 1, f"switch{at}", 1), (f"switch{at}", 2, f"switch{at % size + 1}", 3))], 3)


def describe(cables, radix, narrow=()):
    ports = {}
    for a, a_port, b, b_port in cables:
        width = f" w={1 if a.split()[0] in narrow else 2}"
        ports.setdefault(a, []).append(f'[{a_port}] "{b}"[{b_port}]{width}\n')
        ports.setdefault(b, []).append(f'[{b_port}] "{a}"[{a_port}]{width}\n')
    return "\n".join(f'{"Hca 1" if " " in name else f"Switch {radix}"} "{name}"\n{"".join(lines)}'
                     for name, lines in ports.items())


class Simulator:
    def __init__(self, cleanup, topology):
        self.cleanup = cleanup
        self.folder = scratch()
        name = f"onload-{self.folder.name}"
        (self.folder / "topology").write_text(topology)
        self.env = {
            "IBSIM_SOCKNAME": name,
            "LD_PRELOAD": glob.glob("/usr/lib/*/umad2sim/libumad2sim.so")[0],
            "SIM_HOST": "node1 hca0",
            "OSM_CACHE_DIR": str(self.folder),
            "OSM_TMP_DIR": str(self.folder),
        }
        self.log = self.folder / "log"
        with self.log.open("w") as log:
            self.process = Process(
                cleanup, ["ibsim", "-s", "-N", 2048, "-S", 512, "-P", 16384, self.folder / "topology"],
                {"IBSIM_SOCKNAME": name}, stdin=subprocess.PIPE, stdout=log, stderr=log)
        eventually(self.prompts)
        self.route()

    def prompts(self):
        return self.log.read_text().count("sim> ")

    def command(self, line):
        before = self.prompts()
        print(line, file=self.process.stdin, flush=True)
        eventually(lambda: self.prompts() > before)

    def set_counter(self, node, port, counter, value):
        self.command(f'PerformanceSet "{node}"[{port}] {counter}={value}')

    def tool(self, *command):
        return output_of(*map(str, command), env=os.environ | self.env, cwd=self.folder, stderr=subprocess.DEVNULL)

    def route(self):
        self.tool("opensm", "--once", "-f", self.folder / "opensm.log")

    def perfquery(self, *arguments):
        return {name: int(value, 0) for name, value in re.findall(r"^(\w+):\.+(\w+)$", self.tool("perfquery", *arguments), re.M)}

    def monitor(self, *options, **settings):
        monitor = Monitor(self.cleanup, "--sweep-interval", "100ms", *options, env=self.env, sweep=True, **settings)
        eventually(lambda: monitor.ask("status")["subnet"])
        return monitor

    def pull(self, monitor: Monitor, port: dict, reroute: bool = True) -> dict:
        """Pulls a switch's cable and returns its alert. The subnet manager is quicker than the monitor, or absent."""
        monitor.send_signal(signal.SIGSTOP)
        self.command(f'Unlink "{node_of(port)}"[{port["number"]}]')
        if reroute:
            self.route()
        # A real port counts this by itself, and that is what prompts a discovery.
        self.set_counter(node_of(port), port["number"], "PortCounters.LinkDownedCounter", 1)
        monitor.send_signal(signal.SIGCONT)
        return eventually(lambda: only(monitor.ask("link", port=port["id"])["alerts"], kind="link_down"))


def node_of(port: dict) -> str:
    return port["name"].partition(" port")[0]


def lids_of(monitor):
    return {node["host"]: node["port"]["lid"] for node in monitor.ask("nodes")["nodes"] if "port" in node}
