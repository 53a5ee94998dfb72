<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="3" failures="1" errors="1" time="7.750">
  <testsuite tests="3" failures="1" errors="1" time="7.750" name="staysail outage" skipped="0">
    <properties>
      <property name="seed" value="7" />
    </properties>
    <testcase name="round 1" classname="outage.steady" time="1.250" />
    <testcase name="round 2" classname="outage.frozen" time="6.500">
      <failure type="hang" message="it was still running 5 s after SIGTERM">hang: it was still running 5 s after SIGTERM
steps: start the daemon; begin broker-freeze; stop the daemon
artefacts: kept/round-2-frozen
replay: staysail outage --seed 7 --round 2 --scenario frozen -- ./daemon</failure>
      <system-out>closing</system-out>
    </testcase>
    <testcase name="the whole run" classname="outage" time="0">
      <error message="interrupted" />
    </testcase>
  </testsuite>
</testsuites>
