"""The shop's own tables."""

from django.db import models


class Order(models.Model):
    """One item that a customer ordered."""

    item = models.CharField(max_length=100)


class UsedCoupon(models.Model):
    """A coupon that has been spent. Its primary key refuses a second use."""

    code = models.CharField(max_length=20, primary_key=True)


class Invoice(models.Model):
    """The invoice for an order, which a job writes."""

    order = models.ForeignKey(Order, models.CASCADE)
