<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
 "https://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<node>
  <interface name="xyz.nfltr.Tunnels1">
    <property name="Tunnels" type="s" access="read">
      <annotation name="org.freedesktop.systemd1.Explicit" value="true" />
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false" />
    </property>
    <method name="Expose">
      <arg type="s" name="service" direction="in" />
      <arg type="s" name="target" direction="in" />
      <arg type="s" name="allow" direction="in" />
      <arg type="s" name="address" direction="out" />
      <arg type="h" name="notes" direction="out" />
    </method>
    <method name="StoreExposure">
      <arg type="s" name="service" direction="in" />
      <arg type="s" name="target" direction="in" />
      <arg type="s" name="allow" direction="in" />
      <arg type="s" name="address" direction="out" />
    </method>
    <method name="Forward">
      <arg type="s" name="address" direction="in" />
      <arg type="h" name="listener" direction="in" />
      <arg type="h" name="notes" direction="out" />
    </method>
    <method name="StoreForward">
      <arg type="s" name="address" direction="in" />
      <arg type="s" name="listen" direction="in" />
      <arg type="s" name="bound" direction="out" />
    </method>
    <method name="Dial">
      <arg type="s" name="address" direction="in" />
      <arg type="h" name="stream" direction="out" />
      <arg type="h" name="notes" direction="out" />
    </method>
    <method name="CheckService">
      <arg type="s" name="address" direction="in" />
    </method>
    <method name="RemoveTunnel">
      <arg type="s" name="name" direction="in" />
      <arg type="u" name="n_removed" direction="out" />
    </method>
  </interface>
  <interface name="xyz.nfltr.Shares1">
    <method name="Share">
      <arg type="s" name="request" direction="in" />
      <arg type="s" name="share" direction="out" />
      <arg type="h" name="notes" direction="out" />
    </method>
    <method name="StoreShare">
      <arg type="s" name="request" direction="in" />
      <arg type="s" name="share" direction="out" />
    </method>
    <method name="RemoveShare">
      <arg type="s" name="name" direction="in" />
    </method>
    <method name="ListShares">
      <arg type="s" name="shares" direction="out" />
    </method>
  </interface>
  <interface name="xyz.nfltr.Member1">
    <property name="Name" type="s" access="read">
  </property>
    <property name="Role" type="s" access="read">
  </property>
    <property name="Relay" type="s" access="read">
  </property>
    <property name="Connected" type="b" access="read">
  </property>
    <property name="Problem" type="s" access="read">
  </property>
    <property name="Joining" type="b" access="read">
  </property>
    <property name="JoinError" type="s" access="read">
  </property>
    <property name="JoinProblem" type="s" access="read">
  </property>
    <method name="Join">
      <arg type="s" name="token" direction="in" />
      <arg type="s" name="name" direction="in" />
      <arg type="s" name="joined_name" direction="out" />
    </method>
    <method name="StartJoin">
      <arg type="s" name="token" direction="in" />
      <arg type="s" name="name" direction="in" />
    </method>
    <method name="CheckRelay">
      <arg type="s" name="findings" direction="out" />
    </method>
    <method name="GetKey">
      <arg type="s" name="key_file" direction="out" />
      <arg type="b" name="confirmed" direction="out" />
    </method>
  </interface>
  <interface name="xyz.nfltr.Node1.Manager">
    <property name="ConfiguredName" type="s" access="read">
  </property>
    <property name="MaxAgents" type="u" access="read">
  </property>
    <property name="RunningAgents" type="u" access="read">
  </property>
    <property name="Monitors" type="u" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false" />
    </property>
    <property name="Harnesses" type="a{ss}" access="read">
  </property>
    <property name="Sandboxed" type="b" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const" />
    </property>
    <property name="SandboxProblem" type="s" access="read">
  </property>
    <property name="Scopes" type="b" access="read">
  </property>
    <property name="KeepFree" type="t" access="read">
  </property>
    <property name="Draining" type="b" access="read">
  </property>
    <method name="Drain">
  </method>
    <method name="Abort">
  </method>
    <method name="Resume">
  </method>
    <method name="Metrics">
      <arg type="s" name="text" direction="out" />
    </method>
    <method name="ListAgents">
      <arg type="a(susb)" name="agents" direction="out" />
    </method>
    <method name="Login">
      <arg type="s" name="credential" direction="in" />
    </method>
    <method name="Diagnose">
      <arg type="as" name="urls" direction="in" />
      <arg type="s" name="findings" direction="out" />
    </method>
  </interface>
</node>
