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
  <interface name="xyz.nfltr.Hub1.Manager">
    <method name="AttachSession">
      <arg type="s" name="hub_id" direction="in" />
      <arg type="b" name="exact" direction="in" />
      <arg type="s" name="session_id" direction="in" />
      <arg type="s" name="description" direction="in" />
      <arg type="t" name="epoch" direction="in" />
      <arg type="s" name="held_hub_id" direction="out" />
      <arg type="t" name="held_epoch" direction="out" />
    </method>
    <method name="FindSession">
      <arg type="s" name="session_id" direction="in" />
      <arg type="s" name="hub_id" direction="out" />
    </method>
    <method name="ListBundles">
      <arg type="s" name="local_id" direction="in" />
      <arg type="as" name="tips" direction="out" />
    </method>
    <method name="AppendBundle">
      <arg type="s" name="local_id" direction="in" />
      <arg type="s" name="tip" direction="in" />
      <arg type="t" name="offset" direction="in" />
      <arg type="ay" name="data" direction="in" />
      <arg type="b" name="last" direction="in" />
    </method>
    <method name="ListHubs">
      <arg type="a(ssuuo)" name="hubs" direction="out" />
    </method>
    <method name="CheckConfig">
      <arg type="s" name="findings" direction="out" />
    </method>
    <method name="Metrics">
      <arg type="s" name="text" direction="out" />
    </method>
    <method name="Invite">
      <arg type="s" name="name" direction="in" />
      <arg type="s" name="role" direction="in" />
      <arg type="s" name="token" direction="out" />
    </method>
    <method name="CreateInvitation">
      <arg type="s" name="name" direction="in" />
      <arg type="s" name="role" direction="in" />
      <arg type="u" name="uses" direction="in" />
      <arg type="t" name="ttl_usec" direction="in" />
      <arg type="s" name="token" direction="out" />
    </method>
    <method name="ListInvitations">
      <arg type="a(sssuut)" name="invitations" direction="out" />
    </method>
    <method name="WithdrawInvitation">
      <arg type="s" name="id" direction="in" />
    </method>
    <method name="ForgetNodes">
      <arg type="s" name="name" direction="in" />
      <arg type="t" name="gone_for_usec" direction="in" />
      <arg type="as" name="names" direction="out" />
      <arg type="b" name="revoked" direction="out" />
    </method>
    <method name="CreateKey">
      <arg type="s" name="name" direction="in" />
      <arg type="s" name="key_file" direction="out" />
    </method>
    <method name="ListKeys">
      <arg type="a(st)" name="keys" direction="out" />
    </method>
    <method name="Move">
      <arg type="s" name="owner_token" direction="in" />
      <arg type="s" name="token" direction="out" />
    </method>
    <method name="Revoke">
      <arg type="s" name="name" direction="in" />
      <arg type="b" name="relay_confirmed" direction="out" />
    </method>
    <method name="Backup">
      <arg type="a(sh)" name="files" direction="out" />
    </method>
    <signal name="Fenced">
      <arg type="s" name="hub_id" />
    </signal>
    <method name="FindAgent">
      <arg type="s" name="prefix" direction="in" />
      <arg type="s" name="agent_id" direction="out" />
    </method>
    <method name="Overview">
      <arg type="u" name="first_node" direction="in" />
      <arg type="u" name="max_nodes" direction="in" />
      <arg type="u" name="first_agent" direction="in" />
      <arg type="u" name="max_agents" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="BeginPairing">
      <arg type="s" name="origin" direction="in" />
      <arg type="s" name="link" direction="out" />
    </method>
    <method name="AwaitPairing">
      <arg type="s" name="name" direction="out" />
      <arg type="s" name="code" direction="out" />
      <arg type="b" name="has_passkey" direction="out" />
    </method>
    <method name="ConfirmPairing">
      <arg type="s" name="id" direction="out" />
    </method>
    <method name="ListDevices">
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="RevokeDevice">
      <arg type="s" name="id" direction="in" />
    </method>
    <method name="RotateDeviceIdentity">
      <arg type="u" name="unpaired" direction="out" />
    </method>
    <method name="ListPetitions">
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="Answer">
      <arg type="s" name="id" direction="in" />
      <arg type="s" name="text" direction="in" />
    </method>
    <method name="Decide">
      <arg type="s" name="id" direction="in" />
      <arg type="s" name="digest" direction="in" />
      <arg type="b" name="approve" direction="in" />
      <arg type="s" name="signature" direction="in" />
      <arg type="s" name="comment" direction="in" />
    </method>
    <method name="Grant">
      <arg type="s" name="machine" direction="in" />
      <arg type="s" name="prompt_sha256" direction="in" />
      <arg type="t" name="ttl_usec" direction="in" />
      <arg type="s" name="grant" direction="out" />
    </method>
    <method name="Tell">
      <arg type="s" name="hub_id" direction="in" />
      <arg type="s" name="text" direction="in" />
      <arg type="s" name="request_id" direction="in" />
    </method>
    <signal name="PetitionsChanged">
  </signal>
  </interface>
  <interface name="xyz.nfltr.Hub1.Hub">
    <property name="Id" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const" />
    </property>
    <property name="LastSeq" type="t" access="read">
  </property>
    <method name="Spawn">
      <arg type="s" name="prompt" direction="in" />
      <arg type="s" name="constraints" direction="in" />
      <arg type="s" name="agent_id" direction="out" />
      <arg type="o" name="agent" direction="out" />
    </method>
    <method name="Wait">
      <arg type="s" name="agent_id" direction="in" />
      <arg type="t" name="timeout_ms" direction="in" />
      <arg type="t" name="seq" direction="out" />
      <arg type="u" name="turn" direction="out" />
      <arg type="s" name="state" direction="out" />
      <arg type="s" name="reason" direction="out" />
    </method>
    <method name="Acknowledge">
      <arg type="at" name="seqs" direction="in" />
    </method>
    <method name="Release">
      <arg type="at" name="seqs" direction="in" />
    </method>
    <method name="CancelWait">
      <arg type="t" name="cookie" direction="in" />
    </method>
    <method name="SetBudget">
      <arg type="t" name="max_tokens" direction="in" />
      <arg type="d" name="max_usd" direction="in" />
    </method>
    <method name="PeekInbox">
      <arg type="t" name="after_seq" direction="in" />
      <arg type="t" name="timeout_ms" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ReadHookSecret">
      <arg type="s" name="name" direction="in" />
      <arg type="s" name="secret" direction="out" />
    </method>
    <method name="ReadHookCurlConfig">
      <arg type="s" name="name" direction="in" />
      <arg type="s" name="config" direction="out" />
    </method>
    <signal name="Event">
      <arg type="t" name="seq" />
      <arg type="s" name="kind" />
      <arg type="s" name="source" />
    </signal>
    <signal name="Completed">
      <arg type="t" name="seq" />
      <arg type="s" name="agent_id" />
      <arg type="u" name="turn" />
      <arg type="s" name="state" />
      <arg type="s" name="reason" />
    </signal>
    <method name="SpawnAgent">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="SpawnAgents">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="SendMessage">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="WaitForAgents">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="GetResult">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="GetEvent">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="StopAgent">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ListAgents">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ListNodes">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ListWorkerPeers">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ListFiles">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ReadFile">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="StartMonitor">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="StopMonitor">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ListMonitors">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="CreateSchedule">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="DeleteSchedule">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ListSchedules">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="CreateHook">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="RevokeHook">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ListHooks">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="AskOwner">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="RequestApproval">
      <arg type="s" name="arguments" direction="in" />
      <arg type="s" name="result" direction="out" />
    </method>
  </interface>
  <interface name="xyz.nfltr.Hub1.Agent">
    <property name="Id" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const" />
    </property>
    <property name="HubId" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const" />
    </property>
    <property name="Status" type="s" access="read">
  </property>
    <property name="Reason" type="s" access="read">
  </property>
    <property name="Machine" type="s" access="read">
  </property>
    <property name="Worker" type="s" access="read">
  </property>
    <property name="Turn" type="u" access="read">
  </property>
    <property name="Tokens" type="t" access="read">
  </property>
    <property name="CostUSD" type="d" access="read">
  </property>
    <method name="Show">
      <arg type="s" name="result" direction="out" />
    </method>
    <method name="ReadAnswer">
      <arg type="u" name="turn" direction="in" />
      <arg type="ay" name="answer" direction="out" />
    </method>
    <method name="ReadPart">
      <arg type="s" name="part" direction="in" />
      <arg type="u" name="turn" direction="in" />
      <arg type="t" name="offset" direction="in" />
      <arg type="ay" name="data" direction="out" />
    </method>
    <method name="ReadLog">
      <arg type="t" name="offset" direction="in" />
      <arg type="b" name="follow" direction="in" />
      <arg type="ay" name="data" direction="out" />
      <arg type="b" name="more" direction="out" />
    </method>
  </interface>
</node>
