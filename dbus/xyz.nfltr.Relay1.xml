<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
 "https://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<node>
  <interface name="xyz.nfltr.Relay1.Manager">
    <property name="Address" type="s" access="read">
  </property>
    <property name="Machines" type="u" access="read">
  </property>
    <property name="Sessions" type="u" access="read">
  </property>
    <method name="Metrics">
      <arg type="s" name="text" direction="out" />
    </method>
    <method name="CreateAccount">
      <arg type="s" name="account" direction="in" />
      <arg type="s" name="owner_token" direction="out" />
    </method>
    <method name="ListAccounts">
      <arg type="a(ssuu)" name="accounts" direction="out" />
    </method>
    <method name="RemoveAccount">
      <arg type="s" name="account" direction="in" />
    </method>
    <method name="Backup">
      <arg type="a(sh)" name="files" direction="out" />
    </method>
    <method name="CheckConfig">
      <arg type="s" name="findings" direction="out" />
    </method>
    <method name="CheckCertificate">
      <arg type="s" name="findings" direction="out" />
    </method>
  </interface>
</node>
