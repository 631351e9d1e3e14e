"""Local ports, on a mock of sysfs."""

import socket
import unittest

from support import RC, Monitor, Publisher, eventually, mock_port, only, scratch


class Adapters(unittest.TestCase):
    def setUp(self):
        self.sysfs = scratch()
        self.write({"state": "4: ACTIVE", "rate": "100 Gb/sec (4X EDR)", "link_layer": "InfiniBand", "lid": "0x7",
                    "counters/port_xmit_data": 1000, "counters/port_rcv_data": "N/A (no PMA)",
                    "counters/symbol_error": 9, "counters/link_downed": 0, "counters/port_xmit_discards": 0,
                    "hw_counters/req_transport_retries_exceeded": 0})
        self.write({"state": "4: ACTIVE", "rate": "25 Gb/sec (1X EDR)", "link_layer": "Ethernet", "hw_counters/sent_pkts": 6}, "roce0")
        self.write({"state": "1: DOWN"}, "unused0")
        self.monitor = Monitor(self.addCleanup, folder=self.sysfs)
        Publisher(self.addCleanup, "here").send(64, RC, host="node9", device="mlx5_0")
        Publisher(self.addCleanup, "elsewhere").send(64, RC, device="roce0")
        eventually(lambda: self.link()["jobs"])

    def write(self, files, device="mlx5_0"):
        mock_port(self.sysfs, files, device)

    def link(self, device="mlx5_0"):
        return self.monitor.ask("link", port=f"{socket.gethostname()}/{device}/1")

    def counter(self, name):
        return self.link()["ends"][0]["counters"][name]

    def kinds(self):
        return [alert["kind"] for alert in self.monitor.ask("alerts")["active"]]

    def test_data_is_scaled_and_unknown_is_not_zero(self):
        self.assertEqual([self.counter(name)["value"] for name in ("tx_bytes", "rx_bytes", "tx_wait")], [4000, None, None])
        self.assertEqual((self.link()["ends"][0]["rx_rate"], self.link()["ends"][0]["capacity"]), (None, 12.5e9))
        self.assertEqual(self.link("roce0")["ends"][0]["counters"]["tx_packets"]["value"], 6)
        self.assertRegex(self.monitor.metrics(), r'onload_port_bytes_total{.*mlx5_0/1",counter="tx_bytes"} 4000\n')
        self.assertNotIn('"rx_bytes"', self.monitor.metrics())
        self.assertEqual(self.kinds(), [], "old errors, an unused port and one Ethernet lane are no cause")

    def test_a_reset_makes_no_traffic_and_no_error(self):
        self.write({"counters/symbol_error": 0, "counters/port_xmit_data": 10})
        eventually(lambda: self.counter("tx_bytes") == {"meaning": "traffic", "value": 40, "rate": 0, "saturated": False})
        points = self.monitor.ask("history", series="adapter", subject=self.link()["ends"][0]["id"])["points"]
        self.assertLessEqual({point[1] for point in points}, {0, None})
        self.assertEqual(self.kinds(), [])

    def test_a_saturated_counter_has_no_rate(self):
        self.write({"counters/port_xmit_data": 2**32 - 1, "counters/link_downed": 255})
        self.assertIn("link_downed", self.monitor.alert(kind="saturated")["text"])
        eventually(lambda: self.counter("tx_bytes")["saturated"])
        self.assertIsNone(self.counter("tx_bytes")["rate"])
        self.assertNotIn("onload_port_bytes_total{", self.monitor.metrics())

    def test_exceeded_retries_name_the_port_the_job_and_the_peer(self):
        self.write({"hw_counters/req_transport_retries_exceeded": 1, "counters/symbol_error": 12})
        alert = self.monitor.alert(kind="errors", value=4)
        self.assertIn("mlx5_0 port 1 has errors: symbol_errors, retries_exceeded", alert["text"])
        self.assertEqual([job["id"] for job in alert["jobs"]], ["here"])
        self.assertIn("node9", alert["jobs"][0]["hosts"])

    def test_congestion_is_told_apart_from_damage(self):
        self.write({"counters/port_xmit_discards": 50})
        self.assertIn("tx_discards", eventually(lambda: only(self.monitor.ask("alerts")["past"], kind="congestion"))["text"])
        self.assertEqual(self.kinds(), [])

    def test_a_port_that_narrows_or_goes_down_raises_an_alert(self):
        self.write({"rate": "50 Gb/sec (2X EDR)"})
        self.assertIn("2 of 4 lanes", self.monitor.alert(kind="link_narrow")["text"])
        self.write({"state": "1: DOWN"})
        self.assertEqual(self.monitor.alert(kind="link_down")["jobs"][0]["id"], "here")
        self.write({"rate": "100 Gb/sec (4X EDR)", "state": "4: ACTIVE"})
        eventually(lambda: not self.kinds())
