"""The verbs that join the layers. Whatever needs torch is imported only when it is called."""
