<node/>
