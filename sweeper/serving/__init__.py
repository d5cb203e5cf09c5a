"""`sweep serve`: a proxy that chooses the model for each request to a server with OpenAI's API.

A request passes through these modules:

    server      accepts it (`listener`), and passes it through unless it asks for the model "auto"
    content     extracts the prompt, the size and the conversation from its body
    deployment  evaluates the loaded router on it (`features`, `drift`), which `reloading` replaces
    selection   chooses the model, from that evaluation, `pricing`, `budget` and the conversation's last model
    failover    calls the model (`upstream`), reads the reply (`replies`, `failures`), and tries another if it fails

`selection` and all that it uses know nothing of HTTP.
"""
